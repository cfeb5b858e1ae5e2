//! What data sets call their fields, likeliest first. The names are [plain](super::fields::plain_name).

pub const MESSAGES: [&str; 4] = ["messages", "conversations", "conversation", "turns"];
pub const PROMPT: [&str; 10] =
    ["prompt", "question", "instruction", "problem", "query", "input", "text", "caption", "sentence", "content"];
/// The text that a question is about.
pub const PASSAGE: [&str; 7] = ["context", "passage", "article", "document", "paragraph", "story", "body"];
pub const SYSTEM: [&str; 3] = ["system", "system_prompt", "system_message"];
pub const PICTURES: [&str; 5] = ["image", "images", "image_path", "image_url", "picture"];
pub const CLIP: [&str; 2] = ["ref_audio", "reference_audio"];
pub const ANSWER: [&str; 15] = [
    "answer",
    "answers",
    "answerkey",
    "final_answer",
    "correct_answer",
    "target",
    "label",
    "expected",
    "gold",
    "ground_truth",
    "reference",
    "output",
    "response",
    "completion",
    "solution",
];

/// A field with one of these words in its name is about the answer, or is for whoever grades it.
pub const WORDS_OF_ANSWERS: &str = "answer answers solution solutions output outputs response responses completion \
    explanation rationale reasoning cot equation chosen rejected gold truth expected test tests meta metadata moderation \
    kwargs";

/// These words outweigh those, as in `answer_choices` and `gold_passage`.
pub const WORDS_OF_PROMPTS: &str = "prompt question instruction instructions system input context passage document article choices options format schema";

/// A field with one of these words in its name only sorts the rows, unless it holds prose.
pub const WORDS_OF_BOOKKEEPING: &str = "id ids idx index uid uuid key hash no nr number category categories subcategory \
    class classes cluster subject topic domain subdomain type task tag tags label labels level difficulty challenge \
    source src dataset subset split origin language lang locale model url title name author license version date time \
    timestamp created score scores rating length len count turn redacted entry note notes comment comments remark remarks unnamed";

/// The fields of OpenAI's and vLLM's requests that a row may have beside its prompt.
pub const OF_TEXT_REQUESTS: &str = "tools tool_choice parallel_tool_calls response_format max_tokens \
    max_completion_tokens min_tokens ignore_eos temperature top_p top_k min_p stop seed presence_penalty \
    frequency_penalty repetition_penalty reasoning_effort chat_template_kwargs structured_outputs";
pub const OF_SOUND_REQUESTS: &str = "ref_text voice instructions speed task_type seed";
pub const OF_PICTURE_REQUESTS: &str = "negative_prompt size num_inference_steps guidance_scale num_frames seed";
/// Those of them that are text, even if they spell a number.
pub const OF_TEXTS: &str = "stop ref_text voice instructions negative_prompt model user";
pub const OF_WHOLE_NUMBERS: &str =
    "max_tokens max_completion_tokens min_tokens top_k seed num_inference_steps num_frames dimensions";
pub const OF_FRACTIONS: &str =
    "temperature top_p min_p presence_penalty frequency_penalty repetition_penalty speed guidance_scale";

pub fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}
