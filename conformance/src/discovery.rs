//! Finds out what a server serves, how long its context is, and whether its model reasons.

use std::cell::Cell;

use serde_json::{Map, Value, json};
use valctl_proto::conformance::{KINDS, Options, Question, Service};
use valctl_proto::event::{Failure, FailureKind};
use valctl_proto::job::Kind;

use crate::asker::{Asker, Server, Setup};
use crate::exchange::{Exchange, quoted};
use crate::text::{REASONING_TOKENS, easy};
use crate::{pictures, speech};

/// The `test` of the questions that are asked here.
pub const NAME: &str = "discovery";
const FIRST_ANSWER_TOKENS: u32 = 16;
/// Some templates open the reasoning in the prompt, so that only its closing tag shows it, this late.
const LATE_TAG_TOKENS: u32 = 400;
const FAST_S: f64 = 0.5;
/// Where tokens are cheap, every answer gets this much more room.
const PREAMBLE_TOKENS_IF_FAST: u32 = 64;

/// The pages that may give the context length, and where: on the list of models, llama.cpp's, Ollama's and TGI's.
const CONTEXT_PAGES: [(&str, &str, &[&str]); 4] = [
    ("/v1/models", "data", &["/max_model_len", "/context_length", "/context_window", "/meta/n_ctx"]),
    ("/props", "", &["/default_generation_settings/n_ctx"]),
    ("/api/ps", "models", &["/context_length"]),
    ("/info", "", &["/max_input_tokens"]),
];

/// `first_number` numbers the haystacks. The error says why the server can be tested for nothing.
pub async fn discover(
    server: &dyn Server,
    options: &Options,
    params: &Map<String, Value>,
    first_number: u64,
) -> Result<Setup, Failure> {
    let mut setup = Setup {
        service: Service { kind: Kind::Chat, context_tokens: None, reasons: false, chat_refusal: None },
        options: options.clone(),
        params: params.clone(),
        without_reasoning: Map::new(),
        reasoning_room: 0,
        preamble_room: 0,
        is_fast: false,
        next_number: Cell::new(first_number),
    };
    let first = find_the_kind(server, &mut setup).await?;
    if setup.service.kind.spec().writes_tokens {
        setup.is_fast = first.seconds() < FAST_S;
        setup.preamble_room = if setup.is_fast { PREAMBLE_TOKENS_IF_FAST } else { 0 };
        setup.service.context_tokens = context_tokens(server, params.get("model")).await;
    }
    if setup.service.kind == Kind::Chat {
        look_for_reasoning(server, &mut setup, first).await;
    }
    Ok(setup)
}

fn first_question(asker: &Asker) -> Question {
    match asker.setup.service.kind {
        Kind::Chat | Kind::Completion => easy::QUESTIONS[0].question(asker, "kind", FIRST_ANSWER_TOKENS),
        Kind::Image | Kind::Edit => pictures::question(asker, "kind", pictures::SCENES[0]),
        Kind::Speech => speech::question(asker, "kind", speech::TEXTS[0]),
        other => asker.question("kind", other, "Good morning."),
    }
}

/// Tries each kind of request until one gets a reply of that kind.
async fn find_the_kind(server: &dyn Server, setup: &mut Setup) -> Result<Exchange, Failure> {
    let kinds = setup.options.serves.map_or(KINDS.to_vec(), |kind| vec![kind]);
    let mut errors: Vec<(Kind, Failure)> = Vec::new();
    for kind in kinds {
        setup.service.kind = kind;
        let asker = Asker { server, setup, test: NAME };
        let exchange = asker.ask(first_question(&asker)).await;
        let is_of_the_kind = exchange.sample.outputs.iter().all(|output| output.medium == kind.spec().medium);
        let error = match exchange.error() {
            Some(error) => error.clone(),
            None if !is_of_the_kind => continue,
            None => return take_the_kind(setup, exchange, errors),
        };
        // No other route would fare better with a wrong key, a rate limit, or a server that does not answer.
        if matches!(error.status, Some(401 | 403 | 429)) || error.kind == FailureKind::Timeout {
            return Err(error);
        }
        errors.push((kind, error));
    }
    Err(nothing_is_served(errors))
}

/// A server whose chat route is broken does not pass as one that serves plain completions.
fn take_the_kind(setup: &mut Setup, first: Exchange, errors: Vec<(Kind, Failure)>) -> Result<Exchange, Failure> {
    let chat_error = errors.into_iter().find(|(kind, error)| *kind == Kind::Chat && !lacks_the_route(error));
    let Some((_, error)) = chat_error else { return Ok(first) };
    if setup.service.kind == Kind::Completion && !error.is_rejection() {
        return Err(Failure {
            message: format!("completes text, but a chat request failed: {}", error.message),
            ..error
        });
    }
    setup.service.chat_refusal = Some(error.message);
    Ok(first)
}

fn lacks_the_route(error: &Failure) -> bool {
    matches!(error.status, Some(404 | 405 | 501))
}

fn nothing_is_served(errors: Vec<(Kind, Failure)>) -> Failure {
    let telling = errors.iter().find(|(_, error)| !lacks_the_route(error));
    let Some((kind, error)) = telling.or(errors.first()) else {
        return Failure::new(FailureKind::Protocol, "replied with another medium than was asked for");
    };
    let advice = if telling.is_none() { "; check the address and the model's name" } else { "" };
    let tried = Vec::from_iter(errors.iter().map(|(kind, _)| kind.to_string())).join(", ");
    let message = format!("answered no request of {tried}. For {kind} it gave {}{advice}", quoted(&error.message));
    Failure { message, ..error.clone() }
}

/// The least that any page gives. A list of models may have the model's length, and another page that of one slot.
async fn context_tokens(server: &dyn Server, model: Option<&Value>) -> Option<u32> {
    let mut lengths = Vec::new();
    for (path, list, places) in CONTEXT_PAGES {
        let page = server.page(path).await;
        let entry = match page[list].as_array() {
            Some(entries) => {
                let is_named =
                    |entry: &&Value| model.is_some_and(|model| entry["id"] == *model || entry["name"] == *model);
                entries.iter().find(is_named).or(entries.first())
            }
            None => Some(&page),
        };
        let found = places.iter().filter_map(|place| entry?.pointer(place)?.as_u64());
        lengths.extend(found.filter_map(|tokens| u32::try_from(tokens).ok()));
    }
    lengths.into_iter().filter(|tokens| *tokens > 0).min()
}

/// Turns a model's reasoning off if the server has a way, and otherwise leaves room for it.
async fn look_for_reasoning(server: &dyn Server, setup: &mut Setup, first: Exchange) {
    let asker = Asker { server, setup, test: NAME };
    let question = first.question.again("reasoning");
    let mut reasons = first.shows_reasoning();
    let mut telling_tokens = FIRST_ANSWER_TOKENS;
    if !reasons && first.was_cut() && !first.is_right() {
        telling_tokens = LATE_TAG_TOKENS;
        let whole = asker.ask(question.clone().with("max_tokens", telling_tokens)).await;
        reasons = whole.shows_reasoning();
        if !reasons && whole.is_right() && !whole.was_cut() {
            // It is only wordy.
            let words = whole.answer().split_whitespace().count() as u32;
            setup.preamble_room = setup.preamble_room.max((2 * words).min(LATE_TAG_TOKENS));
            return;
        }
    }
    if !reasons {
        return;
    }
    let switches = [
        ("chat_template_kwargs", json!({ "enable_thinking": false, "thinking": false })),
        ("reasoning_effort", json!("none")),
    ];
    let mut switch = None;
    for (field, value) in switches.into_iter().filter(|(field, _)| !setup.params.contains_key(*field)) {
        let reply = asker.ask(question.clone().with("max_tokens", telling_tokens).with(field, value.clone())).await;
        if !reply.shows_reasoning() && reply.is_right() {
            switch = Some((field.to_owned(), value));
            break;
        }
    }
    setup.service.reasons = true;
    match switch {
        Some(switch) => setup.without_reasoning.extend([switch]),
        None => {
            setup.reasoning_room = REASONING_TOKENS.min(setup.service.context_tokens.map_or(u32::MAX, |all| all / 2))
        }
    }
}
