//! One line of a server's log, with what its logger put before the text.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::regex;

/// `(EngineCore pid=7)` from vLLM and Ray, or `[rank0]:` from PyTorch.
static PROCESS: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\([^()]*pid=[0-9]+[^()]*\) ?|\[rank[0-9]+\]: ?)+"));
/// A date and time, which SGLang follows with its rank.
static TIME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:\[[0-9-]{10}[ T][0-9:.,]{8,} ?([^\]]*)\]|[0-9-]{10}[ T][0-9:.,Z]{8,})[ |-]+"));
/// A level as Python's loggers write it, then as llama.cpp does, then as PyTorch does.
static LEVEL: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^(?:\[?(DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)\]?(?: [0-9-]{5} [0-9:.]{8,}(?: \[[^\]]*\])? ?|[: ][ |-]*)",
        r"|[0-9]+(?:\.[0-9]+){3} ([DIWE]) ",
        r"|\[?([IWEF])[0-9]{3,4} [0-9:.]{8,} [^\]]*\] ?)",
    ))
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    /// No logger wrote the line.
    Printed,
    /// Also a line that has a time and no level.
    Info,
    Warning,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line<'a> {
    /// The process that wrote it. It is empty if the line does not say.
    pub process: &'a str,
    pub level: Level,
    pub text: &'a str,
}

impl<'a> Line<'a> {
    pub fn of(whole: &'a str) -> Self {
        let (process, text) = whole.split_at(PROCESS.find(whole).map_or(0, |found| found.end()));
        let mut line = Line { process: process.trim_end(), level: Level::Printed, text };
        if let Some(time) = TIME.captures(line.text) {
            if line.process.is_empty() {
                line.process = time.get(1).map_or("", |rank| rank.as_str());
            }
            line.level = Level::Info;
            line.text = &line.text[time[0].len()..];
        }
        if let Some(level) = LEVEL.captures(line.text) {
            let (prefix, [name]) = level.extract();
            line.level = match &name[..1] {
                "D" | "I" => Level::Info,
                "W" => Level::Warning,
                _ => Level::Error,
            };
            line.text = &line.text[prefix.len()..];
        }
        line
    }

    pub fn is_indented(&self) -> bool {
        self.text.starts_with([' ', '\t'])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_loggers_prefix_is_split_off() {
        for (whole, process, level, text) in [
            (
                "(Worker rank=3 pid=2) ERROR 06-26 23:10:17 [a.py:5]   File",
                "(Worker rank=3 pid=2)",
                Level::Error,
                "  File",
            ),
            ("(APIServer pid=5) INFO:     Started", "(APIServer pid=5)", Level::Info, "Started"),
            ("[2026-01-02 03:04:05 DP1 TP0] Load weight", "DP1 TP0", Level::Info, "Load weight"),
            ("[2026-01-02 03:04:05] ERROR:    in use", "", Level::Error, "in use"),
            ("2026-01-02 03:04:05,678 - WARNING - slow", "", Level::Warning, "slow"),
            ("[rank1]:[E1103 23:14:03.342 Group.cpp:20] [Rank 1] late", "[rank1]:", Level::Error, "[Rank 1] late"),
            ("0.00.018.726 E main: no", "", Level::Error, "main: no"),
            ("ERRORS are counted", "", Level::Printed, "ERRORS are counted"),
        ] {
            assert_eq!(Line::of(whole), Line { process, level, text });
        }
    }
}
