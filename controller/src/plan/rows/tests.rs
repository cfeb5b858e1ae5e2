use std::io::Write;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::document::Document;
use crate::plan::{Overrides, Plan, Purpose};

/// Reads a file for a case with these keys. It is a chat unless they say otherwise.
fn read(name: &str, content: impl Read, keys: &str) -> Result<Prompts, String> {
    let kind = if keys.contains("kind =") { "" } else { "kind = 'chat'" };
    let text = format!("serve.command = 's {{{{port}}}}'\n[[case]]\nname = 'c'\n{kind}\nprompts = 'host:f'\n{keys}");
    let plan = Plan::of(&Document { path: "plan.toml".into(), text }, &Overrides::default(), Purpose::Run).unwrap();
    Prompts::read(name, content, &plan.job.cases[0], &plan.rules.cases["c"])
}

#[track_caller]
fn rows(name: &str, text: &str, keys: &str) -> Prompts {
    read(name, text.as_bytes(), keys).unwrap_or_else(|cause| panic!("{text}: {cause}"))
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_usual_shape_gives_the_same_prompts_plain_or_gzipped() {
    for (name, text) in [
        ("p.txt", "\u{feff}One, two\r\n\r Three \n"),
        ("p.jsonl", "{\"prompt\": \"One, two\", \"id\": 1}\n\n{\"Question\": \"Three\", \"prompt\": null}\n"),
        ("p.JSON", "[\n \"One, two\",\n {\"text\": \"Three\"}\n]"),
        ("p.jsonl", "[{\"role\": \"user\", \"content\": \"One, two\"}, {\"role\": \"assistant\"}]\n\"Three\""),
        ("p.csv", "id,Prompt\n1,\"One, two\"\n,\n2,Three\n"),
        ("p.csv", "My prompts\nprompt;id\nOne, two;1\nThree;2\n"),
        ("p.csv", ",question,source\n0,\"One, two\",books\n1,Three,\n"),
        ("p.tsv", "id\tquestion\n1\tOne, two\n2\tThree"),
    ] {
        let prompts = rows(name, text, "");
        assert!(prompts.texts == ["One, two", "Three"] && prompts.warnings.is_empty(), "{text}: {prompts:?}");
        assert_eq!(read(&format!("{name}.gz"), &gzipped(text)[..], ""), Ok(prompts));
    }
}

#[test]
fn public_data_sets_are_sent_whole() {
    for (row, sent) in [
        (json!({ "instruction": "Q", "input": "P", "output": "a", "text": "Do: Q\nWith: P\na" }), "Q\n\nP"),
        (json!({ "instruction": "Q", "context": "", "response": "a", "category": "open_qa" }), "Q"),
        (json!({ "id": "5", "title": "T", "context": "P", "question": "Q", "answers": { "text": ["a"] } }), "P\n\nQ"),
        (json!({ "input": "", "context": "P", "answers": ["a"], "length": 9, "dataset": "d", "_id": "x" }), "P"),
        (json!({ "ID": "1", "Body": "P", "Question": "Q", "Equation": "1 + 1", "Type": "Sum" }), "P\n\nQ"),
        (json!({ "task_id": "H/0", "prompt": "Q", "entry_point": "f", "canonical_solution": "s", "test": "t" }), "Q"),
        (
            json!({ "question": "Q", "options": ["x", "y"], "answer_index": 1, "cot_content": "c", "src": "s" }),
            "Q\nA. x\nB. y",
        ),
        (json!({ "question": "Q", "choice_A": "x", "choice_B": "y", "sub_domain": "s" }), "Q\nA. x\nB. y"),
        (json!({ "id": "n", "system_prompt": "S", "question": "Q", "response": "a" }), "system: S\nuser: Q"),
        (json!({ "prompt": "Q", "prompt_id": "1", "messages": [{ "role": "user", "content": "Q" }] }), "Q"),
    ] {
        let prompts = rows("p.jsonl", &row.to_string(), "");
        let of_graders = ["`Equation`", "`canonical_solution`", "`test`", "`cot_content`"];
        let is_expected = |warning: &String| of_graders.iter().any(|name| warning.contains(name));
        assert!(prompts.texts == [sent] && prompts.warnings.iter().all(is_expected), "{row}: {prompts:?}");
    }
}

#[test]
fn a_refusal_names_its_cause_and_its_fix_works() {
    let hint = r#"{"question": "Q", "hint": "H"}"#;
    let numbered = "question,choices,answer\nQ,\"[1, 2, 3, 4]\",3";
    let listed = "question,answer\nQ,\"['a', 'b']\"";
    for (name, text, keys, said, fix, sent) in [
        ("p.jsonl", hint, "", "`hint` that would not be sent", r#"fields.prompt = ["hint", "question"]"#, "H\n\nQ"),
        ("p.jsonl", hint, "", "`hint`", r#"fields.ignore = ["hint"]"#, "Q"),
        ("p.jsonl", hint, "", "`hint`", r#"fields.send = ["hint"]"#, "Q"),
        ("p.csv", "Frage\nQ\n", "", "has no header", "fields.prompt = 'Frage'", "Q"),
        (
            "p.csv",
            "Q,w,x,y,z,B\n",
            "",
            "has no header",
            r#"fields = { columns = ["question", "A", "B", "C", "D", "answer"] }"#,
            "Q\nA. w\nB. x\nC. y\nD. z",
        ),
        (
            "p.csv",
            numbered,
            "grade = 'choice'",
            "line 2 has a number",
            "fields.answer_is = 'text'",
            "Q\nA. 1\nB. 2\nC. 3\nD. 4",
        ),
        ("p.csv", listed, "grade = 'exact'", "several right answers", "fields.answer_is = 'list'", "Q"),
        (
            "p.jsonl",
            r#"{"ask": "Q", "n": 2}"#,
            "",
            "[\"ask\", \"n\"]",
            "fields.prompt = '{n} times: {ask}'",
            "2 times: Q",
        ),
    ] {
        let refusal = read(name, text.as_bytes(), keys).unwrap_err();
        assert!(refusal.contains(said) && (fix.contains('\'') || refusal.contains(fix)), "{refusal}");
        let prompts = rows(name, text, &format!("{keys}\n{fix}"));
        assert!(prompts.texts == [sent] && prompts.warnings.is_empty(), "{prompts:?}");
    }
    assert!(rows("p.jsonl", hint, "fields.prompt = 'question'").warnings[0].contains("`hint`, which is not sent"));
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let number = "grade = 'number'";
    let prose = format!(r#"{{"prompt": "Translate", "source": "{}"}}"#, "word ".repeat(30));
    for (name, text, keys, said) in [
        (
            "p.jsonl",
            "{\"prompt\": \"a\"}\n\n{\"ask\": \"b\"}\n",
            "",
            "line 3 has no prompt; name the right one of [\"ask\"]",
        ),
        ("p.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": }\n", "", "line 2"),
        ("p.json", "[\"a\", 7]", "", "line 1 (item 2)"),
        ("p.json", "[\"a\",\n\"b\"", "", "not valid JSON"),
        ("p.jsonl", "\n", "", "has no prompts"),
        ("p.jsonl", &prose, "", "`source` that would not be sent"),
        ("p.jsonl", r#"{"timestamp": 0, "input_length": 9, "hash_ids": [1]}"#, "", "set `input_tokens`"),
        ("p.jsonl", r#"{"prompt": "a", "image": "../.ssh/id_rsa"}"#, "", "for a picture"),
        ("p.jsonl", r#"{"url": "/v1/embeddings", "body": {"input": "a"}}"#, "", "use kind = \"embedding\""),
        ("p.jsonl", r#"{"prompt": "a"}"#, "kind = 'edit'", "has no `image`"),
        ("p.jsonl", r#"{"turns": ["a", "b"]}"#, "conversation = 'recorded'", "use `conversation = \"live\"`"),
        ("p.jsonl", r#"{"turns": ["a", "b"], "answer": 1}"#, number, "cannot be graded"),
        ("p.parquet", "PAR1", "", "pandas.read_parquet"),
        ("p.csv", "prompt\na\nb, c\n", "", "line 3 has more cells"),
        ("p.csv", "prompt\n\"a\nb\n", "", "line 2 has an unclosed quote"),
        ("p.csv", "prompt\n\"a\n\"b\"\n", "", "line 2 has an unclosed quote"),
        ("p.csv", "prompt;answer\na;1\nb;3,5", number, "line 3 has the answer \"3,5\", whose comma"),
        ("p.csv", "prompt,answer\na,#DIV/0!", number, "line 2 has the spreadsheet's error"),
        ("p.csv", "prompt,answer\na,(3)", number, "may be negative"),
        ("p.csv", "prompt,answer\na,3-", number, "may be negative"),
        ("p.csv", "prompt,answer\na,", number, "line 2 has an empty answer"),
        ("p.csv", "prompt,answer\na,1\nTotal,1", number, "line 3 is a spreadsheet's row of totals"),
        ("p.jsonl", r#"{"prompt": "a", "gold_passage": "b"}"#, "", "`gold_passage` that would not be sent"),
        ("p.txt", "a", "conversation = 'live'", "has no turns"),
        ("p.txt", "a", number, "has no answers"),
    ] {
        let refusal = read(name, text.as_bytes(), keys).unwrap_err();
        assert!(refusal.contains(said), "{text}: {refusal}");
    }
    assert_eq!(rows("p.tsv", "prompt\tid\n\"Go\" he said\t1\n", "").texts, ["\"Go\" he said"]);
}

#[test]
fn answers_are_found_under_their_usual_names() {
    for (name, text) in [
        ("p.jsonl", r#"{"question": "Q", "answer": "6 + 6 = 12\n#### 72"}"#),
        ("p.json", r#"[{"problem": "Q", "Target": 72.0}]"#),
        ("p.jsonl", r#"{"messages": [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "72"}]}"#),
        ("p.jsonl", r#"{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "72"}]}"#),
        ("p.csv", "Answer;Question\r\n 72 ;Q\r\n"),
        ("p.csv", "question,answers\nQ,['72']"),
    ] {
        let prompts = rows(name, text, "grade = 'number'");
        assert!(prompts.texts == ["Q"] && prompts.answers == [["72"]] && !prompts.has_turns, "{text}");
    }
}

#[test]
fn a_rows_options_join_its_prompt_and_its_answer_becomes_a_letter() {
    for rest in [
        r#""choices": ["trout", "whale"], "answer": 1"#,
        r#""options": ["trout", "whale"], "answer": "whale""#,
        r#""options": {"A": "trout", "B": "whale"}, "answer": "B""#,
        r#""A": "trout", "B": "whale", "answer": "whale""#,
        r#""option_a": "trout", "option_b": "whale", "answer": "B""#,
        r#""option1": "trout", "option2": "whale", "answer": "2""#,
        r#""choices": "['trout', \"whale\"]", "answer": "B""#,
        r#""choices": "['trout' 'whale']", "answer": "1""#,
        r#""choices": {"text": ["trout", "whale"], "label": ["1", "2"]}, "answerKey": "2""#,
    ] {
        let prompts = rows("p.jsonl", &format!(r#"{{"question": "Which?", {rest}}}"#), "grade = 'choice'");
        assert!(prompts.texts == ["Which?\nA. trout\nB. whale"] && prompts.answers == [["B"]], "{rest}");
    }
    // One row shows how the whole file means its numbers.
    let answers = |last| rows("p.csv", &format!("question,A,B,answer\nQ,1,2,1\n{last}"), "grade = 'choice'").answers;
    assert_eq!([answers("R,x,y,0"), answers("R,x,7,7")], [[["B"], ["A"]], [["A"], ["B"]]]);
}

#[test]
fn sharegpt_keeps_its_turns_and_tool_calls_and_counts_its_odd_rows() {
    let row = |said: &[(&str, &str)]| json!({ "conversations": Value::from_iter(said.iter().map(|(from, value)| json!({ "from": from, "value": value }))) });
    let mut called = row(&[
        ("human", "Q"),
        ("function_call", r#"{"name": "f", "arguments": {}}"#),
        ("observation", "7"),
        ("bard", "A"),
    ]);
    called["tools"] = r#"[{"name": "f"}]"#.into();
    let file = json!([row(&[]), row(&[("gpt", "A"), ("human", "Q")]), called]).to_string();
    let prompts = rows("p.json", &file, "");
    let [_, call, result, _] = &prompts.conversations[&0][..] else { panic!("{prompts:?}") };
    assert!(prompts.has_turns && call["tool_calls"][0]["id"] == result["tool_call_id"] && result["content"] == "7");
    assert_eq!(prompts.extras[&0].params["tools"], json!([{ "type": "function", "function": { "name": "f" } }]));
    assert_eq!(prompts.warnings, ["has 2 odd rows to skip: begins with a reply (1), is empty (1)"]);
    let first_turns = rows("p.jsonl", r#"{"turns": ["a", "b"]}"#, "kind = 'completion'");
    assert!(first_turns.texts == ["a"] && first_turns.warnings[0].contains("only the first turn"));
}

#[test]
fn only_the_rows_that_will_be_sent_are_read() {
    let endless = || b"[\"a\", \"b\", \"c\", \"d\", \"e\",".chain(std::io::repeat(b'x').take(1 << 10));
    assert_eq!(read("p.json", endless(), "requests = 2\nwarmup = 3").unwrap().texts, ["a", "b", "c"]);
    assert!(read("p.json", endless(), "").is_err());
    assert!(read("p.txt", std::io::repeat(b'x'), "").unwrap_err().contains("over 24 MiB"));
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn a_table_and_json_give_the_same_rows(texts in prop::collection::vec("q[a-cé\"',;|\t\n\\\\\\[\\]{} ]{0,12}z", 1..5)) {
        let objects = Vec::from_iter(texts.iter().map(|text| json!({ "question": text, "choices": [text, "other"], "answer": 1, "max_tokens": 5 })));
        let expected = rows("p.json", &format!("{:#}", json!(objects)), "grade = 'choice'");
        prop_assert_eq!(expected.texts.len(), texts.len());
        for (name, separator) in [("p.csv", b','), ("p.csv", b';'), ("p.tsv", b'\t')] {
            let mut table = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
            table.write_record(["question", "choices", "answer", "max_tokens"]).unwrap();
            for (text, object) in texts.iter().zip(&objects) {
                table.write_record([text, &object["choices"].to_string(), "1", "5"]).unwrap();
            }
            prop_assert_eq!(&read(name, &table.into_inner().unwrap()[..], "grade = 'choice'").unwrap(), &expected);
        }
    }

    #[test]
    fn any_text_is_read_or_refused(text in "(prompt|[a\"',:;\t\n\r\\\\\\[\\]{}é ]){0,30}") {
        for name in ["p.json", "p.csv", "p.tsv", "p.txt"] {
            let prompts = read(name, text.as_bytes(), "").map(|prompts| prompts.texts).unwrap_or_default();
            prop_assert!(prompts.iter().all(|prompt| !prompt.trim().is_empty()));
        }
    }
}

#[test]
fn a_field_that_only_its_name_speaks_against_is_named_and_a_picture_or_a_key_is_refused() {
    for (name, value) in
        [("source", "The cat sat."), ("source", "今天天气很好"), ("response_a", "Paris"), ("test_log", "ok")]
    {
        let row = json!({ "id": "a-1", "question": "Well?", name: value }).to_string();
        let warnings = rows("p.jsonl", &row, "").warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(name), "{warnings:?}");
    }
    for (file, text, cause) in [
        ("p.jsonl", r#"{"question": "What is it?", "file_name": "a.png"}"#, "`file_name` that would not be sent"),
        (
            "p.jsonl",
            r#"{"custom_id": "1", "body": {"prompt": "Hi", "api_key": "sk-0123456789abcdef"}}"#,
            "would be stored",
        ),
        ("p.csv", "prompt;max_tokens\nHi;1.200", "such as 1200"),
        ("p.csv", "prompt;temperature\nHi;0,5", "such as 0.5"),
    ] {
        let refusal = read(file, text.as_bytes(), "").unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
