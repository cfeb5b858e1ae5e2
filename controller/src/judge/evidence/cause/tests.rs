use proptest::prelude::*;

use super::*;
use crate::text::Lines;

/// The logs of real engines in `tests/logs`, each with the start of its cause. Their long stacks are cut.
const REAL: [(&str, &str); 16] = [
    ("llama-cpp-flag", "error: invalid argument: --no-such-flag"),
    ("llama-cpp-value", "error while handling argument \"-ctk\": Unsupported cache type: q9"),
    ("llama-cpp-missing", "gguf_init_from_file: failed to open GGUF file 'missing.gguf' (No such file"),
    ("llama-cpp-cut", "llama_model_load: error loading model: tensor 'token_embd.weight' data is not within"),
    ("llama-cpp-cache", "llama_init_from_model: V cache quantization requires flash_attn"),
    ("llama-cpp-template", "common_chat_templates_init: error: Unexpected token"),
    ("llama-cpp-port", "srv start: couldn't bind HTTP server socket"),
    ("vllm-weights", "safetensors._safetensors_rust.SafetensorError: Error while deserializing header"),
    (
        "vllm-context",
        "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig Value error, \
         User-specified max_model_len (100000) is greater",
    ),
    ("vllm-worker", "IndexError: index out of range in self"),
    ("vllm-killed", "[shutdown] MPClient: engine core exited unexpectedly"),
    ("sglang-flag", "sglang serve: error: argument --quantization: invalid choice: 'q9'"),
    ("sglang-context", "ValueError: Warning: User-specified context_length (100000) is greater"),
    ("sglang-weights", "safetensors._safetensors_rust.SafetensorError: Error while deserializing header"),
    ("sglang-killed", "Subprocess scheduler_0 (pid=168) crashed with exit code -9"),
    ("sglang-serving", "IndexError: index out of range in self"),
];
const CUDA: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";
const STACKS: &str = "Thread 0x00007f01 (most recent call first):\n  File \"a.py\", line 1 in wait\n\n\
                      Current thread 0x00007f02 (most recent call first):\n  File \"a.py\", line 2 in step\n";

fn real(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/logs/{name}.log", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn cause(log: &str) -> Option<String> {
    of_the_end(&Lines::of(log.as_bytes())).map(|cause| cause.text)
}

fn traceback(exception: &str) -> String {
    format!(
        "Traceback (most recent call last):\n  File \"a.py\", line 1, in step\n    run(x)\n    ^^^^^^\n{exception}\n"
    )
}

/// The text as vLLM logs it.
fn logged(process: &str, level: &str, text: &str) -> String {
    text.lines().map(|line| format!("({process} pid=7) {level} 01-02 03:04:05 [a.py:1] {line}\n")).collect()
}

#[test]
fn each_real_failure_has_its_first_error_named_and_shown() {
    for (name, expected) in REAL {
        let cause = of_the_end(&Lines::of(real(name).as_bytes())).expect(name);
        assert!(cause.text.starts_with(expected), "{name}: {}", cause.text);
        let words = expected.rsplit(' ').next().unwrap();
        assert!(cause.excerpt.iter().rev().take(10).any(|line| line.contains(words)), "{name}: {:#?}", cause.excerpt);
    }
}

#[test]
fn a_request_that_took_the_engine_down_has_the_workers_error() {
    let cause = of_a_request(&Lines::of(real("vllm-worker").as_bytes())).unwrap();
    assert_eq!(cause.text, "IndexError: index out of range in self");
}

#[test]
fn an_error_that_the_server_survived_is_no_cause() {
    assert_eq!(cause(&real("llama-cpp-killed")), None);
    let harmless = traceback("ImportError: no kernels");
    for early in [
        harmless.clone(),
        logged("APIServer", "ERROR", &harmless),
        logged("APIServer", "WARNING", &harmless),
        logged("Helper", "ERROR", &harmless),
        logged("Helper", "ERROR", "Failed to import the kernels"),
    ] {
        for name in ["vllm-weights", "vllm-killed", "sglang-weights", "llama-cpp-missing"] {
            assert_eq!(cause(&(early.clone() + &real(name))), cause(&real(name)), "{name} after {early}");
        }
    }
    assert_eq!(cause(&format!("{harmless}falling back\n{}", traceback(CUDA))).unwrap(), CUDA);
    assert_eq!(cause(&(harmless.clone() + &"served a request\n".repeat(20))), None);
    assert_eq!(cause(&format!("Exception ignored in: <function close>\n{harmless}")), None);
    assert_eq!(cause("INFO 01-02 03:04:05 [a.py:1] Received prompt: 'Assertion x failed, and the cat is dead'"), None);
}

#[test]
fn of_several_ranks_the_one_that_failed_is_named_and_shown_alone() {
    let peer = logged("Worker_TP0", "ERROR", &traceback("RuntimeError: Connection closed by peer"));
    let failed = logged("Worker_TP1", "ERROR", &traceback(CUDA));
    let mixed: String = peer.lines().zip(failed.lines()).map(|(a, b)| format!("{a}\n{b}\n")).collect();
    let log = mixed
        + &logged("Worker_TP1", "ERROR", "For debugging consider passing CUDA_LAUNCH_BLOCKING=1")
        + &logged("Worker_TP2", "INFO", "Loading weights took 3 seconds")
        + &logged("APIServer", "ERROR", &traceback("EngineDeadError: see above")).repeat(1000);
    let cause = of_the_end(&Lines::of(log.as_bytes())).unwrap();
    assert_eq!(cause.text, CUDA);
    assert_eq!(
        cause.excerpt,
        ["Traceback (most recent call last):", "  File \"a.py\", line 1, in step", "    run(x)", CUDA]
    );
}

#[test]
fn a_few_lines_between_an_exception_and_the_news_of_a_death_do_not_hide_it() {
    let log = logged("Worker", "ERROR", &traceback(CUDA))
        + &logged("Worker", "INFO", "Releasing the queues")
        + &logged("EngineCore", "ERROR", "Worker proc 0 died unexpectedly");
    assert_eq!(cause(&log).unwrap(), CUDA);
}

#[test]
fn a_chain_gives_its_first_exception_and_what_that_led_to() {
    let chain = |exceptions: &[&str]| {
        let link = "\nDuring handling of the above exception, another exception occurred:\n\n";
        cause(&Vec::from_iter(exceptions.iter().map(|exception| traceback(exception))).join(link)).unwrap()
    };
    assert_eq!(
        chain(&["KeyError: 'x'", "ValueError: `x` is no known architecture"]),
        "KeyError: 'x', which led to ValueError: `x` is no known architecture"
    );
    assert_eq!(chain(&["OSError: no file", "RuntimeError: cannot load: no file"]), "OSError: no file");
    assert_eq!(chain(&[CUDA, "RuntimeError: See root cause above."]), CUDA);
    assert_eq!(chain(&["AssertionError"]), "AssertionError at `run(x)`");
}

#[test]
fn errors_of_native_code_are_causes() {
    let assertion = "Indexing.cu:15: indexSelect: block: [0,0,0], thread: [1,0,0] Assertion `index < size` failed.";
    let log = format!("{assertion}\n").repeat(3000) + &logged("Worker", "ERROR", &traceback(CUDA));
    assert_eq!(cause(&log).unwrap(), assertion);
    let nccl = "[rank0]:[E321 02:07:08.408 ProcessGroupNCCL.cpp:607] [Rank 0] Watchdog caught a timeout\n\
                terminate called after throwing an instance of 'c10::DistBackendError'\n  \
                what():  [Rank 0] Watchdog caught a timeout\nframe #0: c10::Error\nFatal Python error: Aborted\n";
    assert_eq!(cause(&(nccl.to_owned() + STACKS)).unwrap(), "[Rank 0] Watchdog caught a timeout");
    let ggml = "1.02.003.004 E CUDA error: invalid device function\n1.02.003.005 E   current device: 0\n\
                ggml-cuda.cu:97: CUDA error\n#0 0x7f in wait4 ()\n";
    assert_eq!(cause(ggml).unwrap(), "CUDA error: invalid device function");
    assert_eq!(cause("sh: 1: vllm: not found").unwrap(), "sh: 1: vllm: not found");
}

#[test]
fn the_stacks_of_a_segfault_are_a_cause_and_those_of_an_abort_are_not() {
    let aftermath = real("sglang-killed");
    let dump = |signal: &str| cause(&format!("Fatal Python error: {signal}\n\n{STACKS}{aftermath}"));
    assert_eq!(dump("Segmentation fault").unwrap(), "Fatal Python error: Segmentation fault");
    assert_eq!(dump("Aborted"), None);
}

#[test]
fn a_long_message_is_cut_between_words() {
    let cause = cause(&format!("ValueError: {}", "/home/someone/model ".repeat(100))).unwrap();
    assert!(cause.ends_with("/home/someone/model …") && cause.len() < MESSAGE_CHARS + 5, "{cause}");
}

proptest! {
    #![proptest_config(crate::seeded(50))]

    #[test]
    fn any_mix_of_real_lines_gives_a_short_cause_and_none_once_the_server_has_gone_on(
        picks in prop::collection::vec(any::<prop::sample::Index>(), 0..40),
    ) {
        let all = Lines::of(REAL.map(|(name, _)| real(name)).concat().as_bytes());
        let mut log = Vec::from_iter(picks.iter().map(|pick| pick.get(&all).clone()));
        for cause in [of_the_end(&log), of_a_request(&log)].into_iter().flatten() {
            prop_assert!(!cause.text.is_empty() && cause.text.chars().count() < 2 * MESSAGE_CHARS + 20);
        }
        log.extend(Lines::of(logged("Other", "INFO", &"working\n".repeat(PARTING_LINES + 1)).as_bytes()));
        prop_assert!(of_the_end(&log).is_none());
    }
}
