//! Reads the flags of a server's command, also where the command is a shell's script.

use valctl_proto::job::Launch;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];

/// The words of the program that a command runs. For a container, that is the program inside.
pub struct Arguments {
    words: Vec<String>,
    /// Whether they come from `sh -c`, so that a word which is added to the command would not reach the program.
    pub is_a_script: bool,
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or_default()
}

impl Arguments {
    pub fn of(launch: &Launch) -> Self {
        Arguments::of_words(match launch.container() {
            Some(line) => line.values("entrypoint").map(str::to_owned).chain(line.args.clone()).collect(),
            None => launch.shown(),
        })
    }

    pub fn of_words(words: Vec<String>) -> Self {
        let has_a_shell = words.iter().any(|word| SHELLS.contains(&file_name(word)));
        let takes_a_script =
            |word: &String| ["-c", "-lc", "-ec", "-ic", "-xc", "-exc", "-euc"].contains(&word.as_str());
        if !has_a_shell || !words.iter().any(takes_a_script) {
            return Arguments { words, is_a_script: false };
        }
        let is_a_gap = |c: char| c.is_whitespace() || "\"';\\".contains(c);
        let pieces = words.iter().flat_map(|word| word.split(is_a_gap)).filter(|piece| !piece.is_empty());
        Arguments { words: pieces.map(str::to_owned).collect(), is_a_script: true }
    }

    /// The value of the last of these flags. As in vLLM, `_` may stand for `-`.
    pub fn value(&self, flags: &[&str]) -> Option<&str> {
        for (index, word) in self.words.iter().enumerate().rev() {
            let (flag, attached) = match word.split_once('=') {
                Some((flag, value)) => (flag, Some(value)),
                None => (word.as_str(), None),
            };
            if flags.contains(&flag.replace('_', "-").as_str()) {
                return Some(attached.or(self.words.get(index + 1).map(String::as_str)).unwrap_or_default());
            }
        }
        None
    }

    pub fn has(&self, flags: &[&str]) -> bool {
        self.value(flags).is_some()
    }

    /// Whether it runs this program, which is given with its subcommand if it needs one, as in `vllm serve`.
    pub fn runs(&self, program: &str) -> bool {
        match program.split_once(' ') {
            Some((name, verb)) => self.words.windows(2).any(|pair| file_name(&pair[0]) == name && pair[1] == verb),
            // A Python module may be named within the code of `python -c`.
            None if program.contains('.') => self.words.iter().any(|word| word.contains(program)),
            None => self.words.iter().any(|word| file_name(word) == program),
        }
    }
}
