//! Refuses a command that asks for more GPUs than its `devices` give it.

use valctl_proto::container::RunLine;
use valctl_proto::job::Launch;

use super::Purpose;
use super::arguments::Arguments;
use super::resolver::Resolver;
use crate::document::At;

const TENSOR: &[&str] = &["--tensor-parallel-size", "--tp-size", "--tp", "-tp", "--num-shard"];
const PIPELINE: &[&str] = &["--pipeline-parallel-size", "--pp-size", "--pp", "-pp"];
const CONTEXT: &[&str] = &["--prefill-context-parallel-size", "-pcp"];
const DATA: &[&str] = &["--data-parallel-size", "--dp-size", "--dp", "-dp"];
const LOCAL_DATA: &[&str] = &["--data-parallel-size-local", "-dpl"];
/// With these flags, data-parallel ranks share the tensor-parallel cards (SGLang), or are servers of their own (vLLM).
const DATA_TAKES_NO_CARDS: &[&str] = &["--enable-dp-attention", "--data-parallel-rank", "-dpn"];
/// The flag with which diffusion servers are given their total of cards.
const TOTAL: &[&str] = &["--num-gpus"];
const NODES: &[&str] = &["--nnodes"];
const BACKENDS: [&str; 2] = ["--distributed-executor-backend", "--data-parallel-backend"];
/// These programs start a process for each card of this machine.
const LAUNCHERS: [&str; 3] = ["torchrun", "torch.distributed.run", "torch.distributed.launch"];
const PROCESSES: &[&str] = &["--nproc-per-node", "--nproc"];
/// A prefix that several flags have stands for the first of them in this order.
const ALL_FLAGS: [&[&str]; 10] =
    [TENSOR, PIPELINE, CONTEXT, DATA, LOCAL_DATA, DATA_TAKES_NO_CARDS, TOTAL, NODES, &BACKENDS, PROCESSES];
/// The programs whose flags count in a step. Another's `--tp-size` may describe a checkpoint that it converts.
const ENGINE_PROGRAMS: [&str; 6] =
    ["torchrun", "vllm", "vllm.entrypoints", "sglang", "sglang.bench_one_batch", "sglang.launch_server"];
const MAX_LISTED: u64 = 16;

#[derive(Debug, PartialEq)]
struct Demand {
    cards: u64,
    /// The part of the command that asks for them.
    words: String,
}

/// The cards that the program cannot start without.
fn demand_of_the_program(arguments: &Arguments) -> Option<Demand> {
    // argparse takes a prefix for a flag. One that ends within the first word, as `--data` does, may be a script's own.
    let spellings = |flags: &[&'static str]| {
        let mut spellings = flags.to_vec();
        for flag in flags {
            let prefixes = (1..flag.len()).map(|end| &flag[..end]);
            spellings.extend(prefixes.filter(|prefix| {
                let meant = ALL_FLAGS.into_iter().flatten().find(|known| known.starts_with(prefix));
                prefix.trim_matches('-').contains('-') && meant == Some(flag)
            }));
        }
        spellings
    };
    let value = |flags: &[&'static str]| arguments.value(&spellings(flags));
    // Ray may find the cards on other machines.
    if BACKENDS.iter().any(|flag| value(&[flag]) == Some("ray")) {
        return None;
    }
    if LAUNCHERS.iter().any(|launcher| arguments.runs(launcher))
        && let Some(cards) = value(PROCESSES).and_then(|count| count.parse().ok())
    {
        return Some(Demand { cards, words: format!("{} {cards}", PROCESSES[0]) });
    }
    let factors = if value(TOTAL).is_some() {
        vec![TOTAL]
    } else if value(DATA_TAKES_NO_CARDS).is_some() {
        vec![TENSOR, PIPELINE, CONTEXT]
    } else if value(LOCAL_DATA).is_some() {
        vec![TENSOR, PIPELINE, CONTEXT, LOCAL_DATA]
    } else {
        vec![TENSOR, PIPELINE, CONTEXT, DATA]
    };
    let mut cards: u64 = 1;
    let mut words = Vec::new();
    for flags in factors {
        let Some(size) = value(flags).and_then(|size| size.parse::<u64>().ok()) else { continue };
        let flag = spellings(flags).into_iter().find(|flag| arguments.has(&[flag]))?;
        cards = cards.saturating_mul(size);
        words.push(format!("{flag} {size}"));
    }
    let nodes: u64 = arguments.value(NODES).unwrap_or("1").parse().ok()?;
    Some(Demand { cards: cards.checked_div(nodes)?, words: words.join(" ") })
}

/// What a container line asks its engine for, by a count or by a list.
fn demand_of_the_line(line: &RunLine) -> Option<Demand> {
    let mut demands = Vec::new();
    for value in line.values("gpus") {
        let fields = || value.split(',').map(|field| field.trim_matches('"'));
        let cards = match fields().position(|field| field.starts_with("device=")) {
            Some(first) => 1 + fields().skip(first + 1).take_while(|field| !field.contains('=')).count() as u64,
            None => fields().find_map(|field| field.trim_start_matches("count=").parse().ok()).unwrap_or(0),
        };
        demands.push(Demand { cards, words: format!("--gpus {value}") });
    }
    for setting in line.values("env") {
        if let Some((name, list)) = setting.split_once('=')
            && name.ends_with("_VISIBLE_DEVICES")
        {
            demands.push(Demand { cards: list.split(',').count() as u64, words: setting.to_owned() });
        }
    }
    let is_one_card = |device: &&str| {
        device.starts_with("/dev/dri/renderD") || (device.contains(".com/gpu=") && !device.ends_with("=all"))
    };
    let devices: Vec<String> =
        line.values("device").filter(is_one_card).map(|name| format!("--device {name}")).collect();
    demands.push(Demand { cards: devices.len() as u64, words: devices.join(" ") });
    demands.into_iter().max_by_key(|demand| demand.cards)
}

/// How many cards the command asks for, by its program's flags or its container line.
pub fn cards_needed(launch: &Launch) -> u64 {
    let of_the_line = launch.container().as_ref().and_then(demand_of_the_line);
    let demands = [demand_of_the_program(&Arguments::of(launch)), of_the_line];
    demands.into_iter().flatten().map(|demand| demand.cards).max().unwrap_or(1)
}

impl Resolver<'_> {
    /// Checks a variant's server or script. `has_own_devices` says whether the variant names its `devices`.
    pub(super) fn check_cards(&mut self, launch: &Launch, devices: &[u32], has_own_devices: bool, at: &At) {
        self.check_demand(demand_of_the_program(&Arguments::of(launch)), devices, at);
        if !has_own_devices {
            self.check_cards_of_the_line(launch, devices, at);
        }
    }

    pub(super) fn check_cards_of_a_step(&mut self, launch: &Launch, devices: &[u32], at: &At) {
        let arguments = Arguments::of(launch);
        if ENGINE_PROGRAMS.iter().any(|engine| arguments.runs(engine)) {
            self.check_demand(demand_of_the_program(&arguments), devices, at);
        }
        self.check_cards_of_the_line(launch, devices, at);
    }

    /// Checks a container line's own cards, unless the plan names `devices`, which are meant to replace them.
    fn check_cards_of_the_line(&mut self, launch: &Launch, devices: &[u32], at: &At) {
        let plan_names_devices = self.raw.gpu.as_ref().is_some_and(|gpu| gpu.devices.is_some());
        if !plan_names_devices {
            self.check_demand(launch.container().as_ref().and_then(demand_of_the_line), devices, at);
        }
    }

    fn check_demand(&mut self, demand: Option<Demand>, devices: &[u32], at: &At) {
        let Some(Demand { cards, words }) = demand else { return };
        // With no devices the ranks are processors, as in vLLM's build for CPUs.
        if self.purpose != Purpose::Run || devices.is_empty() || cards <= devices.len() as u64 {
            return;
        }
        let list = if cards > MAX_LISTED { "[0, 1, ...]".into() } else { format!("{:?}", Vec::from_iter(0..cards)) };
        let message = format!(
            "`{words}` asks for {cards} GPUs, and `devices` is {devices:?}; set `devices = {list}` under [gpu] or in \
             the variant, or `devices = []` to run on the CPU"
        );
        self.problem(at, message);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use valctl_proto::word::Word;

    use super::*;

    fn launch(line: &str) -> Launch {
        Launch { argv: shlex::split(line).unwrap().into_iter().map(Word::text).collect(), ..Launch::default() }
    }

    fn cards(line: &str) -> u64 {
        let launch = launch(line);
        let demands =
            [demand_of_the_program(&Arguments::of(&launch)), launch.container().as_ref().and_then(demand_of_the_line)];
        demands.into_iter().flatten().map(|demand| demand.cards).fold(1, u64::max)
    }

    #[test]
    fn each_engines_way_of_asking_for_cards_is_counted() {
        for (line, expected) in [
            ("vllm serve m --tensor-parallel-size 8", 8),
            ("vllm serve m --tensor_parallel_size=2 -pp 2 -dp 2", 8),
            ("vllm serve m -tp 8 --tensor-parallel-size 1", 1),
            ("vllm serve m -tp 2 -dp 8 --data-parallel-size-local 2", 4),
            ("vllm serve m -dp 2 --data-parallel-rank 0", 1),
            ("vllm serve m -tp 16 --distributed-executor-backend ray", 1),
            ("vllm serve m --tensor-parallel 2 --pipeline_par=2", 4),
            ("vllm serve m --data-parallel-size 4 --data-parallel-size-l 2", 2),
            ("sglang serve --data-parallel 2", 2),
            ("python serve.py --data 4 --num 8 --nproc 8", 1),
            ("torchrun --nproc-per-node 2 serve.py --tp 2", 2),
            ("python -m torch.distributed.run --nnodes 2 --nproc_per_node=4 serve.py", 4),
            ("torchrun --nproc-per-node gpu serve.py", 1),
            ("sglang serve --tp 8 --dp 8 --enable-dp-attention", 8),
            ("sglang serve --tp 16 --nnodes 2", 8),
            ("sglang serve --num-gpus 4 --tp-size 2", 4),
            ("sh -c 'cd x; exec vllm serve m -tp 2'", 2),
            ("llama-server --parallel 4 --alias '--tp 2'", 1),
            ("docker run -dp 80:80 --gpus all tgi --num-shard 4", 4),
            ("docker run --gpus 2 i", 2),
            ("docker run --gpus count=3,capabilities=compute i", 3),
            ("docker run --gpus device=3 i", 1),
            ("docker run --gpus '\"device=2,3\",\"capabilities=compute,video\"' i", 2),
            ("docker run -e CUDA_VISIBLE_DEVICES=0,1 i", 2),
            ("podman run --device nvidia.com/gpu=0 --device nvidia.com/gpu=1 i", 2),
        ] {
            assert_eq!(cards(line), expected, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn the_sizes_multiply_in_any_spelling(tensor in any::<u64>(), data in 1..9u64, flag in 0..TENSOR.len(), gap in "[ =]") {
            let line = format!("serve {}{gap}{tensor} --dp {data}", TENSOR[flag]);
            prop_assert_eq!(cards(&line), tensor.saturating_mul(data).max(1));
        }
    }
}
