//! Questions that a sound model of 135M parameters answers. Half ask for a fact, and half for a word of the prompt.

use valctl_proto::conformance::Question;

use crate::asker::{Asker, Prompt};

pub struct Easy {
    pub prompt: Prompt,
    pub answer: &'static str,
}

const fn easy(chat: &'static str, plain: &'static str, answer: &'static str) -> Easy {
    Easy { prompt: Prompt { chat, plain }, answer }
}

pub const QUESTIONS: [Easy; 10] = [
    easy("What is the capital of France?", "The capital of France is the city of", "Paris"),
    easy("The door code is 5274. What is the door code?", "The code is 5274. To repeat, the code is", "5274"),
    easy("What is the capital of Japan?", "The capital of Japan is the city of", "Tokyo"),
    easy("The cat is called Milo. What is the cat called?", "The cat is called Milo. The cat is called", "Milo"),
    easy("What is the opposite of hot?", "Up and down, left and right, hot and", "cold|cool"),
    easy("The box is purple. What color is the box?", "The box is purple. The color of the box is", "purple"),
    easy("What is the largest ocean?", "The largest ocean is the", "Pacific"),
    easy("Anna lives in Oslo. Where does Anna live?", "Anna lives in Oslo. To repeat, Anna lives in", "Oslo"),
    easy("Who wrote Romeo and Juliet?", "Romeo and Juliet was written by William", "Shakespeare"),
    easy("The room number is 318. What is the room number?", "The room is 318. To repeat, the room is", "318"),
];

impl Easy {
    pub fn question(&self, asker: &Asker, step: &str, answer_tokens: u32) -> Question {
        asker.text(step, self.prompt, answer_tokens + asker.setup.preamble_room).expecting(self.answer)
    }
}
