//! The program that `valctl` uploads to a host.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    valctl_agent::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::process::ExitCode {
    eprintln!(
        "valctl-agent runs only on Linux; give valctl a Linux build with `agent = \"PATH\"` under the host in config.toml"
    );
    std::process::ExitCode::FAILURE
}
