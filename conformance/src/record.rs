//! What a test is judged from.

use valctl_proto::conformance::{Options, Service};
use valctl_proto::event::Medium;
use valctl_proto::recall;

use crate::conclusion::{Judged, undecided};
use crate::exchange::Exchange;

/// What the workstation measures of files, which are named by their digests. Each is absent if a file is unreadable.
pub trait Media {
    fn picture_size(&self, file: &str) -> Option<(u32, u32)>;

    /// The PSNR in dB of two pictures, or the cosine of two embeddings. It is infinite if they are identical.
    fn similarity(&self, medium: Medium, a: &str, b: &str) -> Option<f64>;
}

pub struct Record<'a> {
    pub test: &'a str,
    /// The exchanges of all the tests, in the order in which their replies came.
    pub all: &'a [Exchange],
    pub service: &'a Service,
    pub options: &'a Options,
    pub media: &'a dyn Media,
}

impl<'a> Record<'a> {
    /// This test's exchanges.
    pub fn exchanges(&self) -> impl Iterator<Item = &'a Exchange> {
        self.all.iter().filter(|exchange| exchange.question.test == self.test)
    }

    /// The exchanges of one step, whether or not they got a reply.
    pub fn asked(&self, step: &str) -> Vec<&'a Exchange> {
        self.exchanges().filter(|exchange| exchange.question.step == step).collect()
    }

    /// The exchanges of one step. An error in any of them ends the test.
    pub fn replies(&self, step: &str) -> Judged<Vec<&'a Exchange>> {
        self.asked(step).into_iter().map(Exchange::replied).collect()
    }

    /// The first exchange of a step that the test cannot do without.
    pub fn reply(&self, step: &str) -> Judged<&'a Exchange> {
        match self.asked(step).first() {
            Some(exchange) => exchange.replied(),
            None => undecided(format!("its request `{step}` was never sent")),
        }
    }

    /// Fails if one of this test's requests broke, even one that the test can do without.
    pub fn check_for_errors(&self) -> Judged<()> {
        let is_excused = |exchange: &Exchange| exchange.was_shed() || exchange.was_refused() || exchange.was_too_long();
        for exchange in self.exchanges().filter(|exchange| !is_excused(exchange)) {
            exchange.replied()?;
        }
        Ok(())
    }

    /// Fails if one of this test's replies has a code that only another request was given.
    pub fn check_for_foreign_codes(&self) -> Judged<()> {
        let code_of = |exchange: &Exchange| exchange.question.haystack.map(|haystack| haystack.code);
        for exchange in self.exchanges() {
            let Some(own) = code_of(exchange) else { continue };
            let written = exchange.written();
            let mut others = self.all.iter().filter_map(code_of).filter(|code| *code != own);
            if let Some(foreign) = others.find(|code| recall::has_code(&written, *code)) {
                return exchange.fail(format!("a reply has the code {foreign} of another request"), own.to_string());
            }
        }
        Ok(())
    }

    /// The digest of the reply's only output.
    pub fn file(&self, exchange: &'a Exchange, medium: Medium) -> Judged<&'a str> {
        match exchange.files(medium)[..] {
            [file] => Ok(file),
            ref files => exchange.fail_with("the number of outputs is wrong", "1", files.len().to_string()),
        }
    }

    pub fn similarity_of_files(&self, medium: Medium, a: &str, b: &str) -> Judged<f64> {
        match self.media.similarity(medium, a, b) {
            Some(similarity) => Ok(similarity),
            None => undecided("two of its outputs could not be compared"),
        }
    }

    /// The [similarity](Media::similarity) of the outputs of two replies.
    pub fn similarity(&self, medium: Medium, a: &'a Exchange, b: &'a Exchange) -> Judged<f64> {
        self.similarity_of_files(medium, self.file(a, medium)?, self.file(b, medium)?)
    }
}
