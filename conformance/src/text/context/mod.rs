//! Prompts of rising lengths, up to the advertised one. None is refused or cut, and easy answers do not collapse.
//!
//! The shortest length is the control. Recall by length and depth is a figure, and decides nothing.

mod recall;
mod scale;

use valctl_proto::conformance::{Options, Service};
use valctl_proto::recall::{DEPTHS, Haystack};

use super::easy::{Easy, QUESTIONS};
use super::{ANSWER_TOKENS, recall_question};
use crate::conclusion::{Judged, undecided};
use crate::{Asker, CONTEXT_RANGE, Exchange, Record};
pub use recall::{RecallRow, recall_by_length, usable_tokens};
use scale::Scale;

/// For a server that does not give its context length.
const USUAL_CONTEXT: u32 = 8192;
/// Without `max_context`, lengths rise until they would take longer than this. One more prompt may take as long again.
const BUDGET_S: f64 = 45.0;
/// Attention makes a prompt's time grow faster than its length.
const GROWTH: f64 = 1.2;
/// The length of a made-up prompt is known to within a few percent.
const MARGIN: f64 = 0.04;
const LEAST_FOR_A_COLLAPSE: usize = 3;
/// A server that takes this share of a length has kept its word. It may need the rest for itself.
const MOST: f64 = 0.8;

/// In tokens. Each is a little over a round number, so that a limit of that number can pass.
fn lengths(asker: &Asker) -> Vec<f64> {
    let setup = asker.setup;
    let wanted =
        setup.options.max_context.or(setup.service.context_tokens).unwrap_or(USUAL_CONTEXT).min(*CONTEXT_RANGE.end());
    let room = setup
        .service
        .context_tokens
        .unwrap_or(u32::MAX)
        .saturating_sub(2 * ANSWER_TOKENS + setup.reasoning_room + setup.preamble_room);
    let longest = (f64::from(wanted) * (1.0 + MARGIN)).min(f64::from(room) * (1.0 - MARGIN));
    let round = [*CONTEXT_RANGE.start()].into_iter().chain((10..=22).map(|power| 1 << power));
    let round = round.map(|tokens| f64::from(tokens) * (1.0 + MARGIN));
    round.take_while(|tokens| *tokens < 0.8 * longest).chain([longest]).collect()
}

/// The length that the server is held to, if it advertises one.
fn promised_tokens(service: &Service, options: &Options) -> Option<f64> {
    Some(f64::from(service.context_tokens?.min(options.max_context.unwrap_or(u32::MAX))))
}

fn reply_room(exchange: &Exchange) -> f64 {
    exchange.question.field("max_tokens").as_f64().unwrap_or(0.0)
}

pub async fn ask(asker: &Asker<'_>) {
    let scale = Scale::measure(asker).await;
    let refused = ask_at_rising_lengths(asker, &scale).await.filter(Exchange::was_too_long);
    // Lengths double, so a refusal near the end does not show how far short of it the server stops.
    if let Some((refused, promised)) = refused.zip(promised_tokens(&asker.setup.service, &asker.setup.options)) {
        let words = scale.words_for((MOST - MARGIN) * promised - reply_room(&refused));
        if words < words_of(&refused) {
            asker.ask(recall_question(asker, "shorter", asker.haystack(words))).await;
        }
    }
}

/// Gives the request at which it stopped short, if it did.
async fn ask_at_rising_lengths(asker: &Asker<'_>, scale: &Scale) -> Option<Exchange> {
    let budget_s = if asker.setup.options.max_context.is_some() { f64::INFINITY } else { BUDGET_S };
    let mut spent_s = 0.0;
    // Those that ask for a fact, as the others have a code of their own.
    let mut known: Vec<&Easy> = QUESTIONS.iter().step_by(2).collect();
    let lengths = lengths(asker);
    for (index, &tokens) in lengths.iter().enumerate() {
        let mut replies = Vec::new();
        for depth_pct in DEPTHS {
            replies.push(ask_for_a_code(asker, scale.words_for(tokens), depth_pct).await);
        }
        if let Some(reply) = replies.iter().find(|reply| reply.error().is_some() || scale.was_cut(reply)) {
            return Some(reply.clone());
        }
        let slowest_s = replies.iter().map(Exchange::seconds).fold(0.0, f64::max);
        spent_s += replies.iter().map(Exchange::seconds).sum::<f64>();
        if index == 0 {
            known = ask_easy_questions(asker, &replies[DEPTHS.len() - 1], &known, LEAST_FOR_A_COLLAPSE + 1).await;
        } else if !replies.iter().any(Exchange::is_right) {
            ask_easy_questions(asker, &replies[DEPTHS.len() - 1], &known, 1).await;
        }
        let longer = &lengths[index + 1..];
        let predicted_s = |length: f64| slowest_s * (length / tokens).powf(GROWTH);
        if longer.first().is_some_and(|&next| spent_s + DEPTHS.len() as f64 * predicted_s(next) > budget_s) {
            let &last = longer.iter().rfind(|&&length| predicted_s(length) <= 2.0 * budget_s)?;
            return Some(ask_for_a_code(asker, scale.words_for(last), DEPTHS[0]).await);
        }
    }
    None
}

async fn ask_for_a_code(asker: &Asker<'_>, words: u32, depth_pct: u8) -> Exchange {
    asker.ask(recall_question(asker, "recall", Haystack { depth_pct, ..asker.haystack(words) })).await
}

/// Asks after the document that `last` had, which may still be cached, until `enough` answers are right. Gives those.
async fn ask_easy_questions<'a>(
    asker: &Asker<'_>,
    last: &Exchange,
    questions: &[&'a Easy],
    enough: usize,
) -> Vec<&'a Easy> {
    let mut right = Vec::new();
    for &easy in questions {
        let mut question = easy.question(asker, "easy", ANSWER_TOKENS);
        question.haystack = last.question.haystack;
        if right.len() < enough && asker.ask(question).await.is_right() {
            right.push(easy);
        }
    }
    right
}

fn words_of(exchange: &Exchange) -> u32 {
    exchange.question.haystack.map_or(0, |haystack| haystack.words)
}

/// Clients size their prompts by the advertised length, so it fails a server to refuse one that is well within it.
fn check_refusal(record: &Record, refused: &Exchange, tokens: f64) -> Judged<()> {
    let Some(promised) = promised_tokens(record.service, record.options) else { return Ok(()) };
    if !refused.was_too_long() || tokens + reply_room(refused) >= MOST * promised {
        return Ok(());
    }
    let advertised = record.service.context_tokens.unwrap_or_default();
    let cause = format!(
        "the server advertises {advertised} tokens, and refused a prompt of about {tokens}; if a lower limit is meant, \
         give it as --max-context"
    );
    refused.fail(cause, "a reply")
}

pub fn judge(record: &Record) -> Judged {
    if let [empty, filled] = record.asked("scale")[..]
        && empty.error().is_none()
    {
        check_refusal(record, filled, f64::from(*CONTEXT_RANGE.start()))?;
    }
    let scale = Scale::of(record)?;
    let advertised = record.service.context_tokens;
    let mut longest: f64 = 0.0;
    let mut refuses_more = false;
    for exchange in [record.asked("recall"), record.asked("shorter")].concat() {
        let tokens = scale.tokens_of(words_of(exchange)).round();
        check_refusal(record, exchange, tokens)?;
        if exchange.was_too_long() && longest > 0.0 {
            refuses_more = true;
            continue;
        }
        let read = exchange.replied()?.input_tokens().unwrap_or(tokens);
        longest = longest.max(read);
        if scale.was_cut(exchange) {
            let expected = format!("about {tokens} prompt tokens, or a refusal");
            return exchange.fail_with("a prompt was cut in silence", expected, read.to_string());
        }
    }
    check_for_a_collapse(record)?;

    let wanted = [record.options.max_context, advertised].into_iter().flatten().min().unwrap_or(USUAL_CONTEXT);
    let reply_room = reply_room(record.reply("recall")?);
    let works = record.exchanges().any(Exchange::is_right);
    let was_read_whole = scale.is_counted || usable_tokens(&recall_by_length(record)).is_some_and(|all| all >= longest);
    if !works {
        undecided("the model answered nothing right, even after a short document")
    } else if !was_read_whole {
        undecided("the server counts no tokens, so a cut prompt would not show")
    } else if !refuses_more && longest + reply_room < MOST * f64::from(wanted) {
        undecided(format!("no fault up to {longest} tokens; more would take long, so ask with --max-context {wanted}"))
    } else {
        let is_all_it_takes = refuses_more || (advertised.is_some() && record.options.max_context > advertised);
        let reason = if is_all_it_takes { ", and it takes no longer ones" } else { "" };
        Ok(format!("prompts of up to {longest} tokens were read whole{reason}"))
    }
}

/// Easy questions are asked at a length where no code was recalled, if the model answered them at the shortest.
fn check_for_a_collapse(record: &Record) -> Judged<()> {
    let easy = record.replies("easy")?;
    for at_one_length in easy.chunk_by(|a, b| words_of(a) == words_of(b)).skip(1) {
        if at_one_length.len() >= LEAST_FOR_A_COLLAPSE && !at_one_length.iter().any(|reply| reply.is_right()) {
            if record.service.context_tokens.or(record.options.max_context).is_none() {
                let words = words_of(at_one_length[0]);
                return undecided(format!(
                    "answers collapse after {words} words, which the server never said it takes"
                ));
            }
            let cause = format!("{} easy answers that were right collapse after a long prompt", at_one_length.len());
            return at_one_length[0].fail_as_wrong(cause);
        }
    }
    Ok(())
}
