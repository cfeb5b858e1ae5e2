//! Replies, outputs and plans that are small to send and huge to hold, and text that would steer a terminal.

use std::io::Write;

use crate::support::*;

/// In two gigabytes of address space.
fn confined(station: &Workstation, args: &str) -> Outcome {
    station.run("sh", &["-c", &format!("ulimit -v 2000000; exec {} {args}", env!("CARGO_BIN_EXE_valctl"))])
}

/// Black, with one bit a pixel.
fn huge_png() -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 16384, 16384);
    encoder.set_depth(png::BitDepth::One);
    let mut writer = encoder.write_header().unwrap();
    writer.stream_writer().unwrap().write_all(&vec![0; 16384 * 2048]).unwrap();
    drop(writer);
    file
}

#[test]
#[ignore = "needs a test host"]
fn a_huge_picture_is_the_wrong_size_by_its_header_and_stops_no_command() {
    let host = TestHost::new();
    let station = host.workstation();
    let picture = host.write("huge.png", huge_png());
    let script = format!("until [ -e go ]; do sleep 0.05; done; (cat {}; echo $1) >$0", picture.display());
    let run = format!("['sh', '-c', '{script}', '{{{{output}}}}', '{{{{seed}}}}']");
    station
        .detach(&format!("gpu.devices = []\n[[variant]]\nname = 'script'\nrun = {run}\n{TEAPOT}seeds = [1, 2, 3, 4]"));
    host.write("go", "");
    host.wait_until_idle();
    confined(&station, "host restore").succeeds();
    confined(&station, "cancel 1").succeeds().says("had already ended");
    assert_eq!(station.stored_run(1).unwrap().verdict, None);
    confined(&station, "status").succeeds().says("fail");
    let run = confined(&station, "results 1 --json").succeeds().run();
    assert_eq!(run["findings"].each("message")[..4], ["asked for 64x48, got 16384x16384"; 4]);
}

const CANNED: &str = r#"#!/usr/bin/python3
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self, body=b"{}"):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET(open("reply", "rb").read())
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"#;

fn canned(host: &TestHost, reply: &str) -> String {
    host.install("canned", CANNED);
    host.write("reply", reply);
    "gpu.devices = []\n[serve]\ncommand = 'canned {{port}}'\n[[case]]\nname = 'chat'\nkind = 'chat'\nprompts = ['x']\n"
        .to_owned()
}

#[test]
#[ignore = "needs a test host"]
fn bulk_in_a_reply_is_skipped_or_refused_and_never_held_as_values() {
    let host = TestHost::new();
    let station = host.workstation();
    let choices = r#""choices":[{"message":{"content":"Hello."}}]"#;
    station.launch(&canned(&host, &format!("{{{choices},\"ids\":[{}0]}}", "0,".repeat(2_000_000)))).succeeds();
    let nested = canned(&host, &format!("{{{choices},\"ids\":[{}0]}}", "[0],".repeat(1_000_000)));
    station.launch(&nested).exits(Exit::Failed).says("over the limit of 100000 values");
}

#[test]
#[ignore = "needs a test host"]
fn odd_characters_leave_junit_well_formed_and_reach_json_only_escaped() {
    let host = TestHost::new();
    let station = host.workstation();
    let odd = ['\u{ffff}', '\u{9b}', '\u{202e}'];
    let step = format!("[[step]]\nname = 's'\ncommand = 'sh -c \"echo a{}b; exit 1\"'\n", String::from_iter(odd));
    let plan = canned(&host, r#"{"error":{"message":"c\uffff\u009b\u202ed"}}"#) + &step;
    let json = station.launch(&plan).exits(Exit::Failed).says(r"a\uffff\u009b\u202eb").says(r"c\uffff\u009b\u202ed");
    let junit = station.valctl(&["results", "1", "--format", "junit"]).says("cd");
    assert!(!json.stdout.contains(odd) && !junit.stdout.contains(odd), "{junit}");
    station.write("junit.xml", &junit.stdout);
    station.run("/usr/bin/python3", &["-c", "import xml.dom.minidom as xml; xml.parse('junit.xml')"]).succeeds();
}

#[test]
#[ignore = "slow"]
fn a_small_plan_that_resolves_to_a_huge_one_is_refused() {
    let station = Workstation::new();
    let serve = "[serve]\ncommand = 'server {{port}}'\n";
    let link = |n| format!("[[variant]]\nname = 'v{n}'\nfrom = 'v{}'\nargs = '{}'\n", n - 1, "a ".repeat(500));
    let chain = format!("{serve}[[variant]]\nname = 'v0'\n{}{TEAPOT}", (1..999).map(link).collect::<String>());
    let steps: Vec<u32> = (1..=1000).collect();
    let under_a_matrix = |params: String| {
        format!(
            "{serve}[[case]]\nname = 'c'\nkind = 'image'\nparams = {{ {params} }}\nmatrix = {{ steps = {steps:?} }}"
        )
    };
    let long_prompt = under_a_matrix(format!("prompt = '{}'", "a".repeat(1 << 20)));
    let long_list = under_a_matrix(format!("prompt = 'a', sigmas = [{}]", "1,".repeat(1 << 19)));
    for (plan, limit) in [(chain, "128 MiB"), (long_prompt, "56 MiB"), (long_list, "128 MiB")] {
        station.write("plan.toml", plan);
        confined(&station, "plan check plan.toml").exits(Exit::Usage).says(limit);
    }
}
