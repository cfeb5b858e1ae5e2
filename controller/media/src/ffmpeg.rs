//! The workstation's ffmpeg, as a decoder of one local file that a server wrote and nobody has vetted.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::Error;

/// Containers that hold their own data. Playlists and manifests, which name other files, are left out.
const FORMATS: &str = "mov,matroska,avi,wav,flac,mp3,ogg,aac";
const MAX_FRAME_PIXELS: u32 = 8192 * 8192;

#[derive(Clone, Copy)]
struct Limits {
    time: Duration,
    decoded_bytes: u64,
}

const LIMITS: Limits = Limits { time: Duration::from_secs(600), decoded_bytes: 64 << 30 };

/// Dropping it ends the process.
pub struct Ffmpeg {
    pub output: BufReader<io::Take<ChildStdout>>,
    /// Hanging up tells the watchdog that the output is no longer wanted.
    wanted: Sender<()>,
    watchdog: JoinHandle<Result<(), Error>>,
}

impl Ffmpeg {
    /// `before` has options for the input, and `after` for the output.
    pub fn decode(path: &Path, before: &[&str], after: &[&str]) -> Result<Self, Error> {
        // With its protocol spelled out, no name can be taken for an option or an address.
        let mut url = OsString::from("file:");
        url.push(path);
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-loglevel", "level+error", "-xerror"]);
        command.args(["-protocol_whitelist", "file", "-format_whitelist", FORMATS]);
        command.args(["-max_pixels", &MAX_FRAME_PIXELS.to_string()]);
        command.args(before).arg("-i").arg(url).args(after).arg("pipe:1");
        command.env_remove("FFREPORT").env("AV_LOG_FORCE_NOCOLOR", "1");
        Ffmpeg::start(command, LIMITS)
    }

    fn start(mut command: Command, limits: Limits) -> Result<Self, Error> {
        let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| {
            Error::NotMeasured(match error.kind() {
                io::ErrorKind::NotFound => "decoding it needs ffmpeg, which is not on this machine's PATH".into(),
                _ => format!("cannot run ffmpeg: {error}"),
            })
        })?;
        let output = child.stdout.take().expect("it is piped").take(limits.decoded_bytes);
        let (wanted, waiting) = mpsc::channel();
        let watchdog = thread::spawn(move || watch(child, &waiting, limits.time));
        Ok(Ffmpeg { output: BufReader::with_capacity(64 << 10, output), wanted, watchdog })
    }

    /// Says whether ffmpeg decoded the whole file. Its complaint explains more than the output breaking off does.
    pub fn finish(mut self) -> Result<(), Error> {
        let _ = io::copy(&mut self.output, &mut io::sink());
        if self.output.get_ref().limit() == 0 {
            return Err(Error::NotMeasured(format!("it decodes to over {} GiB", LIMITS.decoded_bytes >> 30)));
        }
        let _ = self.wanted.send(());
        self.watchdog.join().expect("the watchdog does not panic")
    }
}

fn watch(mut child: Child, waiting: &mpsc::Receiver<()>, time: Duration) -> Result<(), Error> {
    let mut log = BufReader::new(child.stderr.take().expect("it is piped"));
    let complaint = thread::spawn(move || {
        let first = (&mut log).take(64 << 10).lines().map_while(Result::ok).find_map(|line| {
            let (_, message) = line.split_once("[error] ").or(line.split_once("[fatal] "))?;
            Some(message.trim().to_owned())
        });
        let _ = io::copy(&mut log, &mut io::sink());
        first
    });
    let start = Instant::now();
    let mut ending = waiting.recv_timeout(time);
    // It may close its output and still not exit.
    while ending.is_ok() && matches!(child.try_wait(), Ok(None)) {
        ending = ending.and(if start.elapsed() < time { Ok(()) } else { Err(RecvTimeoutError::Timeout) });
        thread::sleep(Duration::from_millis(1));
    }
    if ending.is_err() {
        let _ = child.kill();
    }
    let status = child.wait().map_err(|error| Error::NotMeasured(format!("cannot wait for ffmpeg: {error}")))?;
    if ending == Err(RecvTimeoutError::Timeout) {
        return Err(Error::NotMeasured(format!("ffmpeg did not finish in {} s", time.as_secs())));
    }
    match complaint.join().expect("reading does not panic") {
        Some(message) => Err(blame(&message)),
        None if status.success() => Ok(()),
        None => Err(Error::NotMeasured(format!("ffmpeg ended with {status}"))),
    }
}

/// Whether the file is at fault, or this build of ffmpeg.
fn blame(message: &str) -> Error {
    let mentions = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
    match () {
        () if mentions(&["Decoder (codec", "no decoder found", "Unrecognized option", "Cannot allocate memory"]) => {
            Error::NotMeasured(format!("this ffmpeg cannot decode it: {message}"))
        }
        () if mentions(&["not on whitelist"]) => {
            Error::Undecodable(format!("it is in none of the formats that are read ({})", FORMATS.replace(',', ", ")))
        }
        () if mentions(&["matches no streams"]) => Error::Undecodable("it has no stream of the kind expected".into()),
        () => Error::Undecodable(format!("ffmpeg cannot decode it: {message}")),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// How it ends when a shell script stands in for ffmpeg.
    fn ending(script: &str, limits: Limits) -> String {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        format!("{:?}", Ffmpeg::start(command, limits).unwrap().finish())
    }

    #[test]
    fn a_decoder_that_hangs_or_never_stops_writing_is_ended() {
        let hung = ending("exec sleep 1000", Limits { time: Duration::ZERO, ..LIMITS });
        assert_eq!(hung, r#"Err(NotMeasured("ffmpeg did not finish in 0 s"))"#);
        let lingering = ending("exec sleep 1000 >&-", Limits { time: Duration::from_millis(200), ..LIMITS });
        assert_eq!(lingering, hung);
        let small = Limits { decoded_bytes: 1000, ..LIMITS };
        assert!(ending("exec yes", small).starts_with(r#"Err(NotMeasured("it decodes to over"#));
        assert_eq!(ending("head -c 999 /dev/zero", small), "Ok(())");
    }

    #[test]
    fn only_a_complaint_about_the_file_counts_against_it() {
        let said = |line: &str, code: u8| ending(&format!("echo '{line}' >&2; exit {code}"), LIMITS);
        assert_eq!(
            said("[h264 @ 0x1] [error] bad slice", 0),
            r#"Err(Undecodable("ffmpeg cannot decode it: bad slice"))"#
        );
        assert!(said("[fatal] Decoder (codec av1) not found for input stream #0:0", 1).starts_with("Err(NotMeasured"));
        assert!(said("error while loading shared libraries", 127).starts_with("Err(NotMeasured"));
        assert_eq!(said("libtinfo.so.6: no version information available", 0), "Ok(())");
    }
}
