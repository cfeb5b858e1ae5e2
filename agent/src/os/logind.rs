//! What logind does to the account's processes when its last login ends.

use std::fs;
use std::path::Path;
use std::time::Duration;

use valctl_proto::host::{AtLogout, Supervisor};

use super::{machine, tool};

const PATIENCE: Duration = Duration::from_secs(10);
const ASK_WHOM_IT_KILLS: &str = "busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \
    org.freedesktop.login1.Manager KillUserProcesses KillOnlyUsers KillExcludeUsers";

/// Read from logind's own record, which is there even where `loginctl` does not answer.
pub fn lingers() -> bool {
    Path::new("/var/lib/systemd/linger").join(machine::user_name(machine::uid())).exists()
}

/// Whether this process is in one of logind's sessions. It is not after an SSH login without PAM.
pub fn is_in_a_session() -> bool {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups.split(['/', '\n']).any(|part| part.starts_with("session-") && part.ends_with(".scope"))
}

/// For a run that this process would submit.
pub fn at_logout(supervisor: Supervisor) -> AtLogout {
    let when_unknown = match supervisor {
        Supervisor::Slurm => return AtLogout::GoesOn,
        Supervisor::Systemd if lingers() => return AtLogout::GoesOn,
        Supervisor::Systemd => AtLogout::MayEnd,
        Supervisor::Process => AtLogout::GoesOn,
    };
    if !is_in_a_session() {
        return when_unknown;
    }
    let answer = tool::run(&Vec::from_iter(ASK_WHOM_IT_KILLS.split_whitespace()), PATIENCE).unwrap_or_default();
    match kills(&answer, &machine::user_name(machine::uid())) {
        Some(true) => AtLogout::Killed,
        Some(false) => AtLogout::GoesOn,
        None => when_unknown,
    }
}

/// Applies the rules of logind.conf(5) to the three properties, which `busctl` prints as `b true` and `as 1 "root"`.
fn kills(answer: &str, user: &str) -> Option<bool> {
    let mut lines = answer.lines();
    let kills_by_default: bool = lines.next()?.strip_prefix("b ")?.parse().ok()?;
    let only = names(lines.next()?);
    let excluded = names(lines.next()?);
    if excluded.contains(&user) || (excluded.is_empty() && user == "root") {
        Some(false)
    } else if only.is_empty() {
        Some(kills_by_default)
    } else {
        Some(only.contains(&user))
    }
}

fn names(list: &str) -> Vec<&str> {
    list.split_whitespace().skip(2).map(|name| name.trim_matches('"')).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_lists_of_users_come_before_the_default() {
        for (answer, user, expected) in [
            ("b false\nas 0\nas 0\n", "me", Some(false)),
            ("b true\nas 0\nas 0\n", "me", Some(true)),
            ("b true\nas 0\nas 0\n", "root", Some(false)),
            ("b true\nas 0\nas 2 \"you\" \"me\"\n", "me", Some(false)),
            ("b true\nas 1 \"you\"\nas 0\n", "me", Some(false)),
            ("b false\nas 1 \"me\"\nas 0\n", "me", Some(true)),
            ("", "me", None),
        ] {
            assert_eq!(super::kills(answer, user), expected, "{answer}");
        }
    }
}
