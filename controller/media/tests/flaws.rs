//! The rules for garbage, each on something that trips it and on its sound lookalikes.

use valctl_media::text::{Looks, Signs};
use valctl_media::{Flaw, texture};

const SIDE: usize = 256;

fn drawn(mut pixel: impl FnMut(usize, usize) -> [u8; 3]) -> Option<Flaw> {
    let pixels: Vec<[u8; 3]> = (0..SIDE * SIDE).map(|at| pixel(at % SIDE, at / SIDE)).collect();
    texture::flaw(SIDE, SIDE, |x: usize, y: usize| pixels[y * SIDE + x])
}

#[test]
fn static_is_noise_and_grain_stars_and_a_qr_code_are_not() {
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        assert!(matches!(drawn(|_, _| [(); 3].map(|()| rng.u8(..))), Some(Flaw::Noise(_))));
        assert!(matches!(drawn(|_, _| [rng.u8(..); 3]), Some(Flaw::Noise(_))));
        assert_eq!(drawn(|x, y| [x, y, 90].map(|level| (level * 3 / 4) as u8 + rng.u8(..60))), None);
        assert_eq!(drawn(|_, _| [if rng.u8(..) < 3 { rng.u8(90..) } else { rng.u8(..6) }; 3]), None);
        let modules: Vec<bool> = (0..32 * 32).map(|_| rng.bool()).collect();
        assert_eq!(drawn(|x, y| [255 * u8::from(modules[y / 8 * 32 + x / 8]); 3]), None);
    }
}

#[test]
fn a_decoders_tile_is_degenerate_and_a_chessboard_is_not() {
    let mut rng = fastrand::Rng::with_seed(1);
    let tile: Vec<[u8; 3]> = (0..16 * 16).map(|_| [(); 3].map(|()| rng.u8(..))).collect();
    assert!(matches!(drawn(|x, y| tile[y % 16 * 16 + x % 16]), Some(Flaw::Degenerate(_))));
    assert_eq!(drawn(|x, y| [255 * ((x / 8 + y / 8) % 2) as u8; 3]), None);
}

fn count_to(last: u32) -> String {
    Vec::from_iter((1..=last).map(|number| number.to_string())).join(", ")
}

fn looks_broken(text: &str) -> bool {
    let signs = Signs::of(text);
    signs.looping.is_some_and(|found| found.looks == Looks::Broken)
        || signs.control_token.is_some()
        || signs.run.is_some_and(|run| run.is_sure)
        || signs.broken_character.is_some()
        || !signs.slips.is_empty()
        || signs.salad.is_some()
}

#[test]
fn loops_leaks_slips_and_salad_look_broken() {
    for text in [
        "!".repeat(16),
        format!("Bread{} rises.", "!".repeat(32)),
        format!("Tides come from the moon, {}which is", "which is the reason ".repeat(8)),
        "Paris.<|im_end|><|im_start|>user".into(),
        "\u{fffd}".repeat(5) + "ab",
        " to-c and and- and--".into(),
        "s-- c.itly--C-P---".into(),
        "ountския的 ();ibile Verово zug".into(),
        "The Ġcapital Ġof ĠFrance Ġis ĠParis.".into(),
        "Paris <unk> is <unk> the <unk> capital <unk>.".into(),
        "Bread\0 rises.".into(),
        "The cafÃ© is shut.".into(),
        "Itâ€™s late.".into(),
        "ÐŸÑ€Ð¸Ð²ÐµÑ‚".into(),
        "TheThe catThe cat satThe cat sat onThe cat sat on theThe cat sat on the mat.".into(),
        "Breadrisesbecauseyeastturnssugarintogas,andthedoughtrapsit.".into(),
        "It is Paris.\nuser\nAnd of Spain?\nassistant\nMadrid.".into(),
        format!("Bread rises because of {}", count_to(60)),
    ] {
        assert!(looks_broken(&text), "{text}");
    }
}

#[test]
fn code_tables_refrains_and_other_scripts_do_not() {
    let rows: String = (0..30).map(|row| format!("| {row} | none | none |\n")).collect();
    let verses = ["The boats came in", "The lamps were lit", "The rain set in"]
        .map(|verse| format!("{verse},\nRow, my boys, row.\n"));
    for text in [
        format!("| a | b | c |\n| --- | --- | --- |\n{rows}"),
        verses.concat(),
        format!("Results\n{}", "=".repeat(100)),
        "ChatML ends a turn with `<|im_end|>`.\n```\n<|im_start|>user\n```".into(),
        "潮汐は月の引力によって起こります。Приливы вызваны Луной. OK.".into(),
        "Yes.".into(),
        "俄语是спасибо，英语是thanks，用Python写也行。".into(),
        "sos: ... --- ... / m: -- / t: -".into(),
        "a---b---c---d".into(),
        format!("You got the job{}", "!".repeat(20)),
        format!("It prints \"{}\" instead.", "?".repeat(40)),
        "Er sagte „Fuß“, elle dit « café\u{a0}», e ela “IRMÃ”.".into(),
        "In the wrong encoding, café shows as cafÃ©.".into(),
        "กรุงเทพมหานครเป็นเมืองหลวงและนครที่มีประชากรมากที่สุดของประเทศไทย".into(),
        "QnJlYWQgcmlzZXMgYmVjYXVzZSB5ZWFzdCB0dXJucyBzdWdhciBpbnRvIGdhcy4=".into(),
        "https://example.com/breadrisesbecauseyeastturnssugarintogas,andthedough".into(),
        "Llanfairpwllgwyngyllgogerychwyrndrobwllllantysiliogogogoch.".into(),
        "apple,banana,cherry,damson,elderberry,fig,grape,huckleberry,kiwi".into(),
        "I\nI am\nI am the\nI am the one\nI am the one who\nI am the one who knocks".into(),
        "User: Hello.\nAssistant: Hi.\nUser: Bye.\nAssistant: Bye.".into(),
        "This is such a dialogue.\n\nUser: Hello.\nAssistant: Hi.".into(),
        count_to(100),
        format!("Sure, I will count for you: {}", count_to(100)),
    ] {
        assert!(!looks_broken(&text), "{text}");
    }
}

#[test]
fn any_piece_over_and_over_is_found_wherever_it_is_cut() {
    let mut rng = fastrand::Rng::with_seed(15);
    let letters = Vec::from_iter("abcé日🙂 \n.".chars());
    for _ in 0..500 {
        let mut random = |most| String::from_iter((0..rng.usize(..most)).map(|_| letters[rng.usize(..letters.len())]));
        let before = random(50);
        let piece = format!("x{}", random(30));
        let text = before + &String::from_iter(piece.chars().cycle().take(rng.usize(100..400)));
        let found = Signs::of(&text).looping.unwrap_or_else(|| panic!("{text:?}"));
        assert!(text[found.start..].contains(&found.piece), "{text:?}");
    }
}
