//! Resolves `[[case]]`.

use std::collections::HashSet;

use serde_json::Value;
use valctl_proto::event::Medium;
use valctl_proto::job::parse_size;
use valctl_proto::job::{
    Amount, CONCURRENCY, CacheUse, Case, INPUT_TOKENS, Kind, MAX_CONCURRENCY, OUTPUT_TOKENS, PREFIX_TOKENS, RATE, TURNS,
};
use valctl_proto::kind::Images;
use valctl_proto::metric;
use valctl_proto::metric::Level;
use valctl_proto::unique::{CALIBRATIONS, CASE_STRIDE};
use valctl_proto::word::Word;

use super::ReplyForm;
use super::matrix::MAX_CELLS;
use super::raw::{self, Cache, Names, Seeds};
use super::resolver::Resolver;
use super::rows::{MAX_PROMPTS_BYTES, json_bytes};
use super::scripts::{MAX_CLIENTS, kind_that_makes, takes_no_seed};
use super::{CaseRules, FieldRules, Grade, Grader, Limit, MatrixCell, mean_of, weight};
use crate::document::{At, suggestion};
use crate::model::FindingKind;

pub const MAX_GRID: u64 = 100_000;
const MAX_REQUESTS: u32 = 10_000_000;
/// The most log-probabilities that vLLM and Ollama give for one token.
const TOP_LOGPROBS: u32 = 20;
/// The most outputs that the host takes from one reply.
const MAX_BATCH: usize = 1000;
const MAX_BYTES_OF_ALL_CELLS: usize = 2 << 30;
const WARMUP_PREFIX: &str = "(warm-up) ";

/// Gives a case numbers that no earlier one has. Their lowest digits go on from the last case's, so that the first words
/// of all the prompts that a server gets differ for as long as there are words.
fn number_unique_prompts(case: &mut Case, earlier: &[Case], repeat: u32) {
    if case.makes_repeats_unique() {
        // Such cases count down from the top, so that the other cases keep the prompts that stored runs have.
        let before = earlier.iter().filter(|other| other.makes_repeats_unique()).count();
        case.first_unique = (MAX_CELLS - before) as u64 * CASE_STRIDE + CASE_STRIDE;
    } else if case.kind == Kind::Conformance {
        // Its haystacks look like those of `grade = "recall"`, so it counts down from the top too.
        case.first_unique = (2 * MAX_CELLS - earlier.len()) as u64 * CASE_STRIDE;
    } else if case.has_unique_prompts()
        && let Some(last) = earlier.iter().rfind(|other| other.has_unique_prompts())
    {
        let sent = u64::from(CALIBRATIONS + last.warmup) + last.count(repeat).unwrap_or(0);
        case.first_unique = last.first_unique + CASE_STRIDE + sent % 256;
    }
}

/// The bytes of a plan's prompts.
#[derive(Default)]
struct PromptBytes {
    /// The cells of a matrix share their rows, so those count once.
    stored: usize,
    of_the_last_case: usize,
    /// Each cell's prompts are gone through, to find those that a cache may have.
    of_all_cells: usize,
}

impl PromptBytes {
    /// Adds a case, and says whether the plan is still within its limits.
    fn add(&mut self, case: &Case, last: Option<&Case>) -> bool {
        if last.is_none_or(|last| !case.shares_rows_with(last)) {
            self.of_the_last_case = json_bytes(&(&case.prompts, &case.conversations, &case.rows));
            self.stored += self.of_the_last_case;
        }
        self.of_all_cells += self.of_the_last_case;
        self.stored <= MAX_PROMPTS_BYTES && self.of_all_cells <= MAX_BYTES_OF_ALL_CELLS
    }
}

/// The prompts that a plan's cases so far send as they are written.
#[derive(Default)]
struct WrittenPrompts {
    digests: HashSet<u64>,
    /// Files on the host, which are read only at launch.
    host_files: HashSet<String>,
}

impl WrittenPrompts {
    /// Adds a case's prompts, and says whether an earlier case has any of them.
    fn add(&mut self, case: &Case, host_file: Option<&Word>) -> bool {
        if case.has_unique_prompts() || !case.kind.spec().writes_tokens {
            return false;
        }
        if let Some(file) = host_file {
            return !self.host_files.insert(file.shown());
        }
        let digests = case.prompt_digests();
        let is_shared = digests.iter().any(|digest| self.digests.contains(digest));
        self.digests.extend(digests);
        is_shared
    }
}

impl Resolver<'_> {
    /// The metrics that a limit on a variant's cases may name.
    pub(super) fn case_metrics(&self) -> Vec<String> {
        let extracted = self.extracted_names().flat_map(|name| [name.clone(), mean_of(name)]);
        metric::limitable(&[Level::Case, Level::Sample])
            .into_iter()
            .chain(self.scored_metrics(false))
            .chain(extracted)
            .collect()
    }

    pub(super) fn cases(&mut self) -> Vec<Case> {
        let raws = &self.raw.case;
        let mut cases = Vec::new();
        let mut prompt_bytes = PromptBytes::default();
        let mut written = WrittenPrompts::default();
        for (index, raw) in raws.iter().enumerate() {
            let at = At::root("case").at(index);
            self.check_name(&raw.name, &at, raws[..index].iter().any(|earlier| earlier.name == raw.name));
            let mut rules = self.case_rules(raw, &at);
            let mut whole = self.case(raw, &at);
            let cells = self.cells(&raw.name, raw.matrix.as_ref(), &at.at("matrix"));
            let first_cell = self.cell(whole.clone(), raw, &cells.first().cloned().unwrap_or_default(), &at);
            let problems_before = self.problems.len();
            self.prompts(raw, &first_cell, &mut whole, &mut rules, &at.at("prompts"));
            let has_its_prompts = self.problems.len() == problems_before;
            for cell in cells {
                let mut case = self.cell(whole.clone(), raw, &cell, &at);
                if has_its_prompts {
                    self.check_dialogue(&case, raw, &at);
                }
                self.check_request(&case, raw, &at.at("params"));
                number_unique_prompts(&mut case, &cases, raw.repeat.unwrap_or(1));
                self.check_if_served(&case, &cases, &at);
                let is_shared = written.add(&case, self.host_prompts.get(&raw.name));
                case.shares_prompts = is_shared && case.makes_repeats_unique();
                let prompts_fit = prompt_bytes.add(&case, cases.last());
                self.carry(weight::of(&(&case.params, &case.seeds, &case.images, &case.files, &rules)), &at);
                if self.is_too_heavy() {
                    return cases;
                }
                if cases.len() == MAX_CELLS || !prompts_fit {
                    self.problem(
                        &at,
                        format!("a plan may have {MAX_CELLS} cases with {} MiB of prompts, and 2 GiB over all cells; split this one", MAX_PROMPTS_BYTES >> 20),
                    );
                    return cases;
                }
                if let Some(path) = self.host_prompts.get(&raw.name).cloned() {
                    self.host_prompts.insert(case.name.clone(), path);
                }
                self.rules.cases.insert(case.name.clone(), CaseRules { cell, ..rules.clone() });
                cases.push(case);
            }
        }
        cases
    }

    fn case_rules(&mut self, raw: &raw::Case, at: &At) -> CaseRules {
        for (kind, reason) in &raw.waive {
            let known: Vec<String> = FindingKind::ALL.iter().map(|kind| kind.to_string()).collect();
            if !known.contains(kind) {
                self.problem(
                    &at.at("waive").at(kind),
                    format!("unknown finding `{kind}`; {}", suggestion(kind, known)),
                );
            } else if reason.trim().is_empty() {
                self.problem(&at.at("waive").at(kind), "give the reason for this waiver; reports print it");
            }
        }
        let limits = self.limits(&raw.min, &raw.max, &[self.case_metrics(), self.scored_metrics(true)].concat(), at);
        self.check_grading(raw, &limits, at);
        CaseRules {
            cell: MatrixCell::default(),
            extract: self.extract(&raw.extract, at),
            outputs: raw.outputs,
            transparent: raw.transparent,
            fields: FieldRules::of(&raw.fields),
            grade: raw.grade.clone(),
            answers: Vec::new(),
            has_more_rows: false,
            slo: self.slo(raw, &limits, at),
            waive: raw.waive.clone().into_iter().collect(),
            limits,
            allow: self.allow(&raw.allow_failure, at),
        }
    }

    fn check_grading(&mut self, raw: &raw::Case, limits: &[Limit], at: &At) {
        let needs_a_grade = "needs a `grade`, such as \"number\", \"exact\", \"contains\" or \"choice\"";
        let has_its_own = self.is_own_metric(metric::ACCURACY);
        let makes_text = match raw.kind {
            Kind::Command => raw.medium == Some(raw::Medium::Text),
            kind => kind.spec().medium == Medium::Text,
        };
        match &raw.grade {
            None if raw.fields.answer.is_some() => self.problem(&at.at("fields"), format!("`answer` {needs_a_grade}")),
            None if !has_its_own && limits.iter().any(|limit| limit.metric == metric::ACCURACY) => {
                self.problem(at, format!("a limit on `accuracy` {needs_a_grade}"))
            }
            None => {}
            Some(_) if has_its_own => {
                self.problem(&at.at("grade"), "`grade` gives `accuracy`; rename the plan's own metric of that name")
            }
            Some(_) if !makes_text => {
                self.problem(&at.at("grade"), "only text can be graded; use a [[scorer]] for this kind")
            }
            Some(Grade::Recall) => {}
            Some(_) if !matches!(raw.prompts, Some(Names::One(_))) => self.problem(
                &at.at("grade"),
                "`grade` needs answers; set `prompts` to a .jsonl, .json or .csv file that has them",
            ),
            Some(grade) => {
                if let Err(cause) = Grader::new(grade) {
                    self.problem(&at.at("grade"), format!("this is no regular expression: {cause}"));
                }
            }
        }
    }

    /// Asks for log-probabilities of greedy replies, keeping what the plan's own params say.
    fn ask_for_logprobs(&mut self, case: &mut Case, at: &At) {
        if !case.kind.spec().writes_tokens {
            return self.problem(&at.at("logprobs"), "only text has log-probabilities; remove `logprobs`");
        }
        if case.kind.spec().converses {
            case.params.insert("logprobs".into(), true.into());
        }
        let count = if case.kind.spec().converses { "top_logprobs" } else { "logprobs" };
        case.params.entry(count).or_insert(TOP_LOGPROBS.into());
        case.params.entry("temperature").or_insert(0.into());
        if !case.is_greedy() {
            self.problem(
                &at.at("logprobs"),
                "`logprobs` compares greedy replies; remove `temperature`, or set it to 0",
            );
        }
    }

    /// The case without its prompts, and before its matrix is applied.
    fn case(&mut self, raw: &raw::Case, at: &At) -> Case {
        let amount = match (raw.requests, self.seconds(&raw.duration, &at.at("duration"))) {
            (None, None) => Amount::Grid,
            (Some(count), None) => Amount::Requests(count),
            (None, Some(seconds)) => Amount::Seconds(seconds),
            (Some(count), Some(_)) => {
                self.problem(&at.at("duration"), "give `requests` or `duration`, not both");
                Amount::Requests(count)
            }
        };
        if amount != Amount::Grid && raw.repeat.is_some() {
            self.problem(&at.at("repeat"), "`requests` and `duration` set the number of samples; remove `repeat`");
        }
        for (key, value, least) in [
            ("requests", raw.requests, 1),
            ("repeat", raw.repeat, 1),
            ("outputs", raw.outputs, 1),
            ("warmup", raw.warmup, 0),
        ] {
            if value.is_some_and(|value| !(least..=MAX_REQUESTS).contains(&value)) {
                self.problem(&at.at(key), format!("`{key}` has to be from {least} to {MAX_REQUESTS}"));
            }
        }
        let seeds = match &raw.seeds {
            Some(Seeds::These(seeds)) => Some(seeds.clone()),
            Some(Seeds::Sent(_)) | None => None,
        };
        if seeds.as_ref().is_some_and(Vec::is_empty) {
            self.problem(&at.at("seeds"), "give at least one seed, or `false` to send none");
        }
        let has_a_file = matches!(raw.prompts, Some(Names::One(_)));
        if (FieldRules { answer: None, ..FieldRules::of(&raw.fields) }) != FieldRules::default() && !has_a_file {
            self.problem(&at.at("fields"), "`fields` goes with a file of `prompts`; add that, or remove this");
        }
        let kind = raw.kind;
        self.check_command_keys(raw, at);
        if kind == Kind::Embedding && seeds.is_some() {
            self.problem(&at.at("seeds"), "an embedding takes no seed; remove `seeds`");
        }
        let images = raw.images.iter().flat_map(Names::all).enumerate();
        let images: Vec<Word> = images.map(|(index, image)| self.input(image, &at.at("images").at(index))).collect();
        match kind.spec().images {
            // The rows of a file may bring their own.
            Images::Required(fix) if images.is_empty() && !has_a_file => self.problem(&at.at("kind"), fix),
            Images::Refused(fix) if !images.is_empty() => self.problem(&at.at("images"), fix),
            _ => {}
        }
        if raw.sync && !kind.spec().takes_sync {
            self.problem(&at.at("sync"), "only a video has a blocking route; remove `sync`");
        }
        Case {
            name: raw.name.clone(),
            kind,
            params: raw.params.clone(),
            prompts: Default::default(),
            conversations: Default::default(),
            rows: Default::default(),
            rows_stored_with: None,
            dialogue: self.dialogue(raw, at),
            seeds,
            unseeded: matches!(raw.seeds, Some(Seeds::Sent(false))) || takes_no_seed(raw),
            warmup: raw.warmup.unwrap_or(0),
            warmup_prefix: kind.spec().writes_tokens.then(|| WARMUP_PREFIX.to_owned()),
            amount,
            concurrency: 1,
            rate: None,
            timeout_s: self.seconds(&raw.timeout, &at.at("timeout")).unwrap_or(900.0),
            images,
            files: raw
                .files
                .iter()
                .map(|(field, file)| (field.clone(), self.input(file, &at.at("files").at(field))))
                .collect(),
            sync: raw.sync,
            graded: raw.grade.is_some(),
            input_tokens: None,
            output_tokens: None,
            cold: raw.cache == Some(Cache::Cold),
            cache: match raw.cache {
                Some(Cache::Warm) => CacheUse::Wanted,
                _ if kind.spec().writes_tokens || kind == Kind::Conformance => CacheUse::Avoided,
                _ => CacheUse::Ignored,
            },
            shares_prompts: false,
            first_unique: 0,
            search: None,
            writes: raw.medium.map(kind_that_makes),
            recalls: raw.grade == Some(Grade::Recall),
            conformance: self.conformance(raw, at),
            if_served: raw.if_served,
        }
    }

    /// The case with one row of its matrix applied.
    fn cell(&mut self, mut case: Case, raw: &raw::Case, cell: &MatrixCell, at: &At) -> Case {
        case.name = cell.name();
        let in_the_matrix = |key: &str| cell.row.iter().any(|(set, _)| set == key);
        let own = [
            (CONCURRENCY, raw.concurrency.map(Value::from)),
            (RATE, raw.rate.map(Value::from)),
            (INPUT_TOKENS, raw.input_tokens.map(Value::from)),
            (OUTPUT_TOKENS, raw.output_tokens.map(Value::from)),
            (TURNS, raw.turns.map(Value::from)),
            (PREFIX_TOKENS, raw.prefix_tokens.map(Value::from)),
        ];
        for (key, value) in own {
            if let Some(value) = value
                && !in_the_matrix(key)
            {
                self.set(&mut case, key, &value, &at.at(key));
            }
        }
        for (key, value) in &cell.row {
            self.set(&mut case, key, value, &at.at("matrix"));
        }
        self.search(&mut case, raw, in_the_matrix, &at.at("search"));
        if case.rate.is_some() && raw.concurrency.is_none() && !in_the_matrix(CONCURRENCY) {
            case.concurrency = if case.kind == Kind::Command { MAX_CLIENTS } else { MAX_CONCURRENCY };
        }
        self.check_lengths(&case, raw, at);

        if raw.logprobs {
            self.ask_for_logprobs(&mut case, at);
        }
        let params = at.at("params");
        self.take_seed_and_prompt(&mut case, raw, &params);
        case
    }

    /// Moves a `seed` and a prompt out of the case's params, into the fields that valctl varies.
    fn take_seed_and_prompt(&mut self, case: &mut Case, raw: &raw::Case, params: &At) {
        match (case.params.shift_remove("seed"), &case.seeds) {
            (None, _) => {}
            (Some(seed), None) if seed.is_i64() && !case.unseeded => case.seeds = seed.as_i64().map(|seed| vec![seed]),
            (Some(_), _) => self.problem(&params.at("seed"), "give seeds once, as whole numbers: `seeds = [42]`"),
        }
        if case.kind == Kind::Completion && case.params.contains_key("messages") {
            self.problem(&params.at("messages"), "a `completion` sends a plain prompt; use kind = \"chat\"");
        }
        let field = case.kind.prompt_field();
        match (case.params.shift_remove(field), &raw.prompts) {
            (Some(Value::String(prompt)), None) => case.prompts = vec![prompt].into(),
            (Some(Value::Array(batch)), None)
                if case.kind == Kind::Embedding && (1..=MAX_BATCH).contains(&batch.len()) =>
            {
                case.params.insert(field.into(), batch.into());
            }
            (Some(Value::Array(_)), None) if case.kind == Kind::Embedding => {
                self.problem(&params.at(field), format!("one request may have from 1 to {MAX_BATCH} texts"))
            }
            (Some(_), _) => self.problem(
                &params.at(field),
                format!("give either one text as `{field}`, or several as `prompts = [...]`"),
            ),
            (None, None) if case.input_tokens.is_some() || matches!(case.kind, Kind::Command | Kind::Conformance) => {}
            (None, None) if !case.kind.spec().converses || !case.params.contains_key("messages") => {
                self.problem(
                    params,
                    format!("this case has no prompt; add `{field}` to `params`, or `prompts = [...]`"),
                );
            }
            (None, _) => {}
        }
    }

    /// Checks the `size`, and warns of forms of reply that cannot be checked.
    fn check_request(&mut self, case: &Case, raw: &raw::Case, params: &At) {
        let sized = |size: &Value| size == "auto" || size.as_str().and_then(parse_size).is_some();
        if case.params.get("size").is_some_and(|size| !sized(size))
            && matches!(case.kind.spec().medium, Medium::Image | Medium::Video)
        {
            self.problem(&params.at("size"), "write the size as width, a plain x and height, like \"1024x1024\"");
        }
        let nested = case.params.get("structured_outputs").and_then(|outputs| outputs.get("grammar"));
        if nested.is_some() || ["grammar", "guided_grammar", "ebnf"].iter().any(|key| case.params.contains_key(*key)) {
            self.warn(format!("case `{}`: valctl does not check replies against a grammar", raw.name));
        }
        let form = ReplyForm::of(case);
        if let Some(cause) = form.unusable.as_ref().or(form.rows.values().find_map(|row| row.unusable.as_ref())) {
            self.warn(format!("case `{}`: {cause}, so its replies cannot be checked", raw.name));
        }
    }
}
