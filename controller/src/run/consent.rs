//! Asks a host's owner. Nothing else in valctl makes an [`Approval`].

use valctl_proto::host::{Approval, Holder, HolderKind};

use crate::config::Host;
use crate::terminal;
use crate::text::{listing, now};
use crate::view::host::holder_lines;

/// Why there is no approval.
pub enum Refusal {
    Cluster,
    Guest,
    NoTerminal,
    /// valctl never offers to stop this holder.
    NotOffered(String),
    Declined,
}

impl Refusal {
    pub fn explain(&self, host: &Host) -> String {
        match self {
            Refusal::Cluster => format!("{} is a cluster, so valctl stops nothing there.", host.name),
            Refusal::Guest => format!(
                "You are a guest on {0}, so valctl stops nothing there. If it is yours: valctl host add {0} --owner",
                host.name
            ),
            Refusal::NoTerminal => {
                "valctl stops a holder only after a yes at a terminal, and there is none here.".into()
            }
            Refusal::NotOffered(name) => format!("valctl does not offer to stop {name}."),
            Refusal::Declined => "You did not agree, so nothing was stopped.".into(),
        }
    }
}

/// Asks about each holder in turn. One no is a no to all, since the GPU would not be free anyway.
/// With `partly`, the holders that can be offered are asked about even if others cannot.
pub async fn seek(host: &Host, holders: &[Holder], afterwards: &str, partly: bool) -> Result<Vec<Approval>, Refusal> {
    let (offered, others): (Vec<&Holder>, Vec<&Holder>) = holders.iter().partition(|holder| holder.target.is_some());
    if host.settings.scheduler.is_some() {
        return Err(Refusal::Cluster);
    }
    if !host.settings.owner {
        return Err(Refusal::Guest);
    }
    if let Some(holder) = others.first()
        && (!partly || offered.is_empty())
    {
        return Err(Refusal::NotOffered(holder.label()));
    }
    if !terminal::is_attended() {
        return Err(Refusal::NoTerminal);
    }
    let mut approvals = Vec::new();
    for holder in offered {
        let consequence = match (holder.restorable, holder.kind) {
            (true, _) => format!("It can be restored: {afterwards}."),
            (false, HolderKind::Process) => {
                "It is a bare process, so it cannot be restored: valctl cannot start it again.".into()
            }
            (false, _) if holder.note.is_some() => {
                "valctl cannot tell whether it can be restored; count on having to start it yourself.".into()
            }
            (false, _) => {
                "It cannot be restored: once stopped, it or a unit that stops with it no longer exists.".into()
            }
        };
        let question = format!(
            "\nThe GPU on {} is held by\n{}  {consequence}\nStop {}?",
            host.name,
            holder_lines(holder, "  "),
            holder.label()
        );
        if !terminal::confirm(question).await {
            return Err(Refusal::Declined);
        }
        approvals.push(Approval::given(holder.clone(), who(), now()));
    }
    Ok(approvals)
}

fn who() -> String {
    let user = ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy())
}

/// Lists the holders, with a message that is ready to send to whoever may stop them.
pub fn request(host: &Host, holders: &[Holder]) -> String {
    let shown: String = holders.iter().map(|holder| holder_lines(holder, "  ")).collect();
    let sized = |holder: &Holder| {
        holder.used_mib.map_or_else(|| holder.label(), |mib| format!("{} ({mib} MiB)", holder.label()))
    };
    let commands: String = holders
        .iter()
        .filter_map(|holder| holder.stop_command.as_ref())
        .map(|command| format!("      {command}\n"))
        .collect();
    let how = if commands.is_empty() {
        "could you free it?\n".to_owned()
    } else {
        format!("this would free it:\n\n{commands}\n")
    };
    format!(
        "the GPU on {0} is held by\n{shown}\nA request to send to its owner:\n\n  I would like to run a validation on {0}. Its GPU is in use by {1}.\n  \
         If that can be spared for a while, {how}  I will tell you when I am done.\n",
        host.name,
        listing(&holders.iter().map(sized).collect::<Vec<_>>()),
    )
}
