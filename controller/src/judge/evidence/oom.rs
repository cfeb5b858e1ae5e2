//! Whether something failed for want of GPU memory. Plans allow that failure, so a mere mention of it is not enough.

use std::sync::LazyLock;

use regex::Regex;

use super::excerpt::without_prefix;
use crate::text::regex;

/// The wordings are PyTorch's, CUDA's, ROCm's, Vulkan's and JAX's, then vLLM's, then SGLang's. SGLang survives
/// "Decode out of memory happened", so its wordings count only as whole sentences.
static OOM: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i:(CUDA|HIP|ROCm|GPU)( error:)? out of memory)|(torch|cuda)\.OutOfMemoryError|cudaErrorMemoryAllocation",
        r"|CUDA_ERROR_OUT_OF_MEMORY|cudaMalloc failed|CUBLAS_STATUS_ALLOC_FAILED|ErrorOutOfDeviceMemory",
        r"|hipErrorOutOfMemory|hipMalloc failed|HIPBLAS_STATUS_ALLOC_FAILED",
        r"|RESOURCE_EXHAUSTED: Out of memory",
        r"|No available memory for the cache blocks|larger than the available KV cache memory",
        r"|Free memory on device.*less than desired|larger than the maximum number of tokens that can be stored in KV cache",
        r"|Cannot auto-fit max_model_len",
        r"|Not enough (GPU )?memory|leave no GPU memory|Out of memory\. Try to lower",
        r"|(Prefill|Decode) out of memory(\.|$)",
    ))
});
static RECOVERY: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)\b(retry|retrying|trying again|falling back|fall back|recovered|recovering|continuing|skipping)\b")
});
/// The last line of a traceback, also as pytest shows it, or a failed assertion in C or Rust.
static RAISED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(E +)?([\w.]*(Error|Exception)(:|$)|assert )|Assertion .* failed|panicked at|^FATAL\b"));
/// What the processes around a dead one say of it.
static AFTERMATH: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"(?i)initiali[sz]ation failed|failed to (start|initiali[sz]e|load)|dummy run failed|root cause|\(above\)",
        r"|\b(died|dead|exited|exiting|terminated|aborted|shutting down)\b",
        r"|(EngineDead|ChildFailed|EOF|BrokenPipe|Connection\w*|Cancelled|CalledProcess|Dist\w+|ZMQ)Error",
    ))
});
/// The exception that follows one of these belongs to the one before, or to tidying up.
static CHAINED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(The above exception was the direct|During handling of the above|Exception ignored in)"));
/// What may come between an uncaught error and the end of a log.
static TRAILER: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        r"^\s|^[=_!*-]{3}|\b(INFO|WARNING|DEBUG)\b|^\[W|Warning:|%\||^(FAILED|ERROR) \S+\.py| in [0-9.]+ ?s",
        r"|^(CUDA kernel errors|For debugging|Compile with|Search for|Exception raised from|frame #|make(\[\d+\])?: |srun: )",
    ))
});

pub fn is_named_in(text: &str) -> bool {
    OOM.is_match(text)
}

/// The MiB that were wanted and that were free, as far as the text says.
pub fn amounts(text: &str) -> (Option<f64>, Option<f64>) {
    static WANTED: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?i)tried to allocate ([0-9.]+) (bytes|[KMG]iB)|([0-9.]+) (GiB) KV cache is needed|utilization \([0-9.]+, ([0-9.]+) (GiB)",
        )
    });
    static FREE: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"([0-9.]+) (bytes|[KMG]iB) (?:is )?free|KV cache memory \(([0-9.]+) (GiB)|\(([0-9.]+)/[0-9.]+ (GiB)\) on startup",
        )
    });
    let mib = |amount: &Regex| {
        let (_, [number, unit]) = amount.captures(text)?.extract();
        let power = ["bytes", "kib", "mib", "gib"].iter().position(|known| unit.eq_ignore_ascii_case(known))?;
        Some(number.parse::<f64>().ok()? * 1024f64.powi(power as i32 - 2))
    };
    (mib(&WANTED), mib(&FREE))
}

/// Whose log it is. A server goes on printing after an error, and a command's last words are about its end.
#[derive(Clone, Copy, PartialEq)]
pub enum Writer {
    Server,
    Command,
}

/// The line that names running out of memory as the cause, unless the log shows that it was survived.
pub fn cause(lines: &[String], writer: Writer) -> Option<&str> {
    let lines: Vec<&String> = lines.iter().filter(|line| !without_prefix(line).trim().is_empty()).collect();
    let last = lines.iter().rposition(|line| OOM.is_match(line))?;
    let is_other_error = |line: &str| RAISED.is_match(line) && !OOM.is_match(line) && !AFTERMATH.is_match(line);
    let another_test_failed = lines.iter().any(|line| line.starts_with("E ") && is_other_error(line));
    if another_test_failed || lines[last..].iter().take(2).any(|line| RECOVERY.is_match(line)) {
        return None;
    }
    let was_raised = ["Error", "error", "FAILED"].iter().any(|word| lines[last].contains(word));
    let mut is_chained = false;
    let mut ends_in_it = true;
    for whole in &lines[last + 1..] {
        let line = without_prefix(whole);
        is_chained |= CHAINED.is_match(line);
        let is_raised = RAISED.is_match(line);
        if is_other_error(line) && (!is_chained || line.contains("Assertion")) {
            return None;
        }
        is_chained &= !is_raised;
        let is_trailer = TRAILER.is_match(line) || TRAILER.is_match(whole);
        ends_in_it = is_raised || AFTERMATH.is_match(line) || (was_raised && is_trailer);
    }
    if writer == Writer::Command && !ends_in_it {
        return None;
    }
    // The line with the amounts, if there is one, is not always the last that says so.
    let mentions = lines.iter().map(|line| without_prefix(line)).filter(|line| OOM.is_match(line));
    mentions.max_by_key(|line| {
        let (wanted, _) = amounts(line);
        wanted.is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCH: &str = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has a total capacity of 23.56 GiB of which 306.00 MiB is free.";

    fn is_oom(log: &str, writer: Writer) -> bool {
        cause(&log.replace("OOM", TORCH).lines().map(String::from).collect::<Vec<_>>(), writer).is_some()
    }

    #[test]
    fn each_engines_wording_is_known_with_its_amounts_and_a_mere_mention_of_memory_is_not() {
        for (message, expected) in [
            (TORCH, (Some(1536.0), Some(306.0))),
            (
                "ValueError: To serve at least one request with the model's max seq len (131072), (16.0 GiB KV cache is needed, which is larger than the available KV cache memory (4.5 GiB).",
                (Some(16384.0), Some(4608.0)),
            ),
            (
                "ValueError: Free memory on device cuda:0 (2.0/24.0 GiB) on startup is less than desired GPU memory utilization (0.9, 21.5 GiB).",
                (Some(22016.0), Some(2048.0)),
            ),
            ("RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.", (None, None)),
            (
                "ValueError: Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.5.",
                (None, None),
            ),
        ] {
            assert!(is_named_in(message) && amounts(message) == expected, "{message}: {:?}", amounts(message));
        }
        assert!(!is_named_in("lower the size if you run out of memory"));
    }

    #[test]
    fn the_wordings_of_rocm_and_of_a_full_kv_cache_are_known_unless_the_server_goes_on() {
        for log in [
            "ROCm error: out of memory\n  current device: 0, in function alloc",
            "RuntimeError: hipErrorOutOfMemory",
            "RuntimeError: Not enough GPU memory for hybrid (mamba/linear-attention) state cache.",
            "RuntimeError: Prefill out of memory. Try to lower your batch size.\nTry to allocate 8192 tokens.",
            "RuntimeError: Decode out of memory. Try to lower your batch size.\nTry to allocate 64 tokens.",
            "RuntimeError: Out of memory. Try to lower your batch size.",
            "ValueError: Cannot auto-fit max_model_len: not enough GPU memory available to serve even a single token.",
        ] {
            assert!(is_oom(log, Writer::Server), "{log}");
        }
        for log in [
            "Decode out of memory happened. #retracted_reqs: 3",
            "Auto-fit max_model_len: reduced from 8192 to 4096 to fit in available GPU memory",
        ] {
            assert!(!is_oom(log, Writer::Server), "{log}");
        }
    }

    #[test]
    fn what_follows_from_running_out_of_memory_does_not_hide_it() {
        for log in [
            "Traceback (most recent call last):\n  File \"a.py\"\nOOM\n",
            "(EngineCore pid=7) ERROR 01-02 03:04:05 [core.py:9] OOM\n(APIServer pid=5) Traceback (most recent call last):\n\
             (APIServer pid=5) RuntimeError: Engine core initialization failed. See root cause above.",
            "OOM\n\nThe above exception was the direct cause of the following exception:\n\nValueError: cannot draw",
            "[rank0]: OOM\n[rank0]:[W102 ProcessGroupNCCL.cpp:1] destroy_process_group() was not called",
            "RuntimeError: CUDA error: out of memory\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1",
            "E   OOM\nFAILED t.py::test_a - torch.OutOfMemoryError: CUDA o...\n=== 1 failed, 3 passed in 2.0s ===",
            "AssertionError: an earlier one, caught\nOOM",
        ] {
            assert!(is_oom(log, Writer::Command) && is_oom(log, Writer::Server), "{log}");
        }
    }

    #[test]
    fn one_that_was_survived_is_not_the_cause() {
        for log in [
            "OOM\nTraceback (most recent call last):\n  File \"a.py\"\nAssertionError",
            "OOM\nDuring handling of the above exception, another exception occurred:\nAssertionError: wrong",
            "WARNING: CUDA out of memory, retrying with a smaller batch",
            "E   assert 1 == 2\nE   OOM\n2 failed in 1.0s",
            "OOM\nmain: a.c:3: Assertion `x' failed.",
        ] {
            assert!(!is_oom(log, Writer::Command) && !is_oom(log, Writer::Server), "{log}");
        }
        assert!(!is_oom("OOM\nstep 2 done\nthe result is wrong", Writer::Command));
        assert!(!is_oom("caught CUDA out of memory\nINFO step 2 done", Writer::Command));
    }
}
