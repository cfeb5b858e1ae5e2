//! Finds how many words make a prompt of some length, from the server's own counts. No tokenizer is needed.

use valctl_proto::unique::CALIBRATIONS;

/// Two short prompts give the tokens of the chat template, and the tokens of each word.
const SHORT: [usize; 2] = [8, 40];
/// A count that is further off than this comes from a server that cut the prompt, and more words would not help.
const PLAUSIBLE: f64 = 0.1;

/// The tokens of the longer of the two short prompts, and those of each word.
async fn count_short_prompts(count: &mut impl AsyncFnMut(usize) -> Option<f64>) -> Option<(f64, f64)> {
    let first = count(SHORT[0]).await?;
    let second = count(SHORT[1]).await.filter(|&second| second > first)?;
    Some((second, (second - first) / (SHORT[1] - SHORT[0]) as f64))
}

/// The tokens of each word, for texts whose length does not include the chat template.
pub async fn tokens_a_word(mut count: impl AsyncFnMut(usize) -> Option<f64>) -> f64 {
    count_short_prompts(&mut count).await.map_or(1.0, |(_, per_word)| per_word)
}

/// How many words make a prompt of `tokens` tokens. `count` sends a prompt of so many words, and gives its tokens. A
/// server that does not count them gets a word for each token.
pub async fn words_for(tokens: u32, mut count: impl AsyncFnMut(usize) -> Option<f64>) -> usize {
    let wanted = f64::from(tokens);
    let Some((second, per_word)) = count_short_prompts(&mut count).await else { return tokens as usize };
    let corrected =
        |words: usize, counted: f64| (words as f64 + (wanted - counted) / per_word).round().max(1.0) as usize;
    let mut words = corrected(SHORT[1], second);
    for _ in SHORT.len() as u32..CALIBRATIONS {
        match count(words).await.filter(|&counted| counted > (1.0 - PLAUSIBLE) * wanted) {
            Some(counted) if corrected(words, counted) != words => words = corrected(words, counted),
            _ => break,
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    fn words_for(tokens: u32, count: impl Fn(f64) -> Option<f64>) -> usize {
        super::words_for(tokens, async |words| count(words as f64)).now_or_never().unwrap()
    }

    #[test]
    fn the_template_and_the_tokenizer_are_allowed_for() {
        assert_eq!(words_for(128, |words| Some(30.0 + words)), 98);
        assert_eq!(words_for(1024, |words| Some(24.0 + (1.25 * words).floor())), 800);
        assert_eq!(words_for(16, |words| Some(30.0 + words)), 1);
    }

    #[test]
    fn a_server_that_cuts_or_does_not_count_gets_the_length_that_was_asked_for() {
        assert_eq!(words_for(2000, |words| Some((30.0 + words).min(512.0))), 1970);
        assert_eq!([words_for(128, |_| None), words_for(128, |_| Some(100.0))], [128; 2]);
    }
}
