//! A key and HTTPS, embeddings and completions.

use std::net::TcpStream;

use super::*;

const KEY: &str = "the-servers-own-key";
const CERTIFICATES: &str = "
new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1'
$new -x509 -subj /CN=authority -keyout ca.key -out ca.pem
$new -subj /CN=server -keyout server.key -out server.csr
sign='openssl x509 -req -in server.csr -CA ca.pem -CAkey ca.key -copy_extensions copy'
$sign -days 2 -out good.pem
$sign -days -1 -out expired.pem";

/// Starts nginx before that port, and gives its ports: with a good certificate, an expired one, a self-signed one and none.
fn tls_proxy(host: &TestHost, port: u16) -> [u16; 4] {
    needs_programs(&["/usr/sbin/nginx", "openssl"]);
    host.as_user(CERTIFICATES);
    let ports = [(); 4].map(|()| free_port());
    let mut config = "pid nginx.pid; events {} http { access_log off;".to_owned();
    for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"] {
        config += &format!("{kind}_temp_path .;");
    }
    for (own, (certificate, key)) in ports.iter().zip([("good", "server"), ("expired", "server"), ("ca", "ca")]) {
        config += &format!(
            "server {{ listen 127.0.0.1:{own} ssl; ssl_certificate {certificate}.pem; ssl_certificate_key {key}.key;
             location / {{ proxy_pass http://127.0.0.1:{port}; proxy_buffering off; }} }}"
        );
    }
    host.write("nginx.conf", format!("{config} server {{ listen 127.0.0.1:{}; }} }}", ports[3]));
    host.as_user("/usr/sbin/nginx -p . -c $PWD/nginx.conf -e stderr >/dev/null 2>&1");
    ports
}

#[test]
#[ignore = "needs real engines"]
fn a_llama_server_with_a_key_passes_behind_tls_and_each_refusal_is_named_at_once() {
    let bench = Bench::new();
    let port = free_port();
    let host = &bench.host;
    let server = bench.path("llama.cpp/bin/llama-server");
    host.spawn(&format!("{server} --model {} --port {port} --threads 1 --api-key {KEY}", bench.path(MODEL)));
    wait_until("the server to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let [good, expired, self_signed, plain] = tls_proxy(host, port);
    let mut station = host.workstation();
    station.write("ca.pem", std::fs::read(host.path("ca.pem")).unwrap());
    station.set_env("RIGHT", KEY);
    station.set_env("WRONG", "another-key");
    // A refusal that waited for the default `ready_timeout` would outlast the test's patience.
    let ask = |address: String, keys: &str| {
        let case = "name = 'c'\nkind = 'chat'\nprompts = ['Say hello.', 'Name a fruit.']\nparams = { max_tokens = 8, temperature = 0 }";
        station.launch(&format!("gpu.devices = []\n[serve]\nurl = 'https://{address}/v1'\n{keys}\n[[case]]\n{case}"))
    };
    let at = |port: u16| format!("127.0.0.1:{port}");
    let both = "api_key_env = 'RIGHT'\nca_file = 'ca.pem'";
    let run = ask(at(good), both).succeeds().run();
    assert!(run["variants"].only()["cases"].only()["metrics"]["ttft_p50_s"].number() > 0.0);
    ask(at(self_signed), both).succeeds();
    ask(at(good), &both.replace("RIGHT", "WRONG")).exits(Exit::Failed).says("refused the key; check WRONG");
    ask(at(good), "api_key_env = 'RIGHT'").exits(Exit::Failed).says("unknown authority");
    ask(at(self_signed), "api_key_env = 'RIGHT'").exits(Exit::Failed).says("unknown authority");
    ask(at(expired), both).exits(Exit::Failed).says("an expired certificate");
    ask(format!("localhost:{good}"), both).exits(Exit::Failed).says("for another name");
    ask(at(plain), both).exits(Exit::Failed).says("does not speak TLS");
    let in_plain = format!("[serve]\nurl = 'http://{}'\nready_timeout = '1s'\n", at(good));
    let case = "[[case]]\nname = 'c'\nkind = 'chat'\nprompts = ['Say hello.']";
    station.launch(&(in_plain + case)).exits(Exit::Failed).says("begin `url` with https://");
    station.run("grep", &["-r", KEY, ".", &host.path("").to_string_lossy()]).exits(Exit::Failed);
}

#[test]
#[ignore = "needs real engines"]
fn quantised_embeddings_stay_close_to_their_baseline() {
    let bench = Bench::new();
    let run = launch_shipped(&bench, "embeddings.toml", &[("models", bench.path("gguf"))], &[]).succeeds().run();
    let cosine = run["checks"].with("metric", "cosine")["value"].number();
    assert!((0.95..0.9999).contains(&cosine), "{cosine}");
    assert_eq!(run["variants"][0]["cases"][0]["samples"][0]["metrics"]["embedding_size"], 384.0);
}

#[test]
#[ignore = "needs real engines"]
fn completions_have_log_probabilities_and_known_lengths() {
    let bench = Bench::new();
    let run = launch(&bench.host.workstation(), &format!(
        "[serve]\ncommand = '{} --model {} --port {{{{port}}}} --threads 1'\n[[variant]]\nname = 'a'\n[[variant]]\nname = 'b'
         [[case]]\nname = 'prose'\nkind = 'completion'\nprompts = ['The capital of France is']\nlogprobs = true\nparams.max_tokens = 8
         [[case]]\nname = 'sized'\nkind = 'completion'\ninput_tokens = 64\noutput_tokens = 8\nrequests = 2
         [[compare]]\nbaseline = 'a'\ncases = ['prose']\nmin.token_agreement = 1\nexpect = 'same'",
        bench.path("llama.cpp/bin/llama-server"),
        bench.path(MODEL),
    ));
    let figures = run.succeeds().run()["variants"][0]["cases"].named("sized")["metrics"].clone();
    assert_eq!([&figures["input_tokens_mean"], &figures["output_tokens_mean"]], [64.0, 8.0]);
}
