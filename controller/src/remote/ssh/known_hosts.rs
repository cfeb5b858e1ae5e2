//! Decides whether a host's key is the one on record. `ssh-keygen -F` does the matching of names.

use std::io::Write;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use tokio::process::Command;

use super::config::Hop;
use super::{Denied, USE_OPENSSH};
use crate::terminal;

#[derive(Default)]
pub struct Known {
    keys: Vec<PublicKey>,
    authorities: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
    /// They are recorded under the name without its port, so another key is not a changed one.
    of_another_port: bool,
}

fn recorded_name(hop: &Hop) -> String {
    match (hop.get("hostkeyalias"), hop.port()) {
        (Some(alias), _) => alias.to_owned(),
        (None, 22) => hop.hostname().to_owned(),
        (None, port) => format!("[{}]:{port}", hop.hostname()),
    }
}

pub fn bare_key(shown: &PublicKeyOrCertificate) -> PublicKey {
    match shown {
        PublicKeyOrCertificate::PublicKey { key, .. } => key.clone(),
        PublicKeyOrCertificate::Certificate(certificate) => certificate.public_key().clone().into(),
    }
}

fn among(keys: &[PublicKey], key: &PublicKey) -> bool {
    keys.iter().any(|known| known.key_data() == key.key_data())
}

impl Known {
    /// As in ssh, a host on another port that has no record of its own may have a key of the bare name.
    pub async fn read(hop: &Hop) -> Result<Self> {
        let own = Self::under(hop, &recorded_name(hop)).await?;
        if !own.keys.is_empty() || !own.authorities.is_empty() || !recorded_name(hop).starts_with('[') {
            return Ok(own);
        }
        let bare = Self::under(hop, hop.hostname()).await?;
        Ok(Known { revoked: [own.revoked, bare.revoked].concat(), of_another_port: true, ..bare })
    }

    async fn under(hop: &Hop, name: &str) -> Result<Self> {
        let mut known = Known::default();
        for file in hop
            .paths("userknownhostsfile")
            .into_iter()
            .chain(hop.paths("globalknownhostsfile"))
            .filter(|file| file.is_file())
        {
            let lookup =
                Command::new("ssh-keygen").args(["-F", name, "-f"]).arg(&file).stdin(Stdio::null()).output().await;
            let lookup = lookup.context("cannot run `ssh-keygen`; install the OpenSSH client")?;
            // 1 means that nothing matched.
            ensure!(
                matches!(lookup.status.code(), Some(0 | 1)),
                "cannot read {}: {}",
                file.display(),
                String::from_utf8_lossy(&lookup.stderr).trim()
            );
            for line in String::from_utf8_lossy(&lookup.stdout).lines() {
                let (list, key) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["@revoked", _, _, key, ..] => (&mut known.revoked, key),
                    ["@cert-authority", _, _, key, ..] => (&mut known.authorities, key),
                    [hosts, _, key, ..] if !hosts.starts_with(['#', '@']) => (&mut known.keys, key),
                    _ => continue,
                };
                list.extend(russh::keys::parse_public_key_base64(key));
            }
        }
        Ok(known)
    }

    pub fn wants_certificates(&self) -> bool {
        !self.authorities.is_empty()
    }

    /// Puts the recorded types first, so that a host with several keys shows one that we can check.
    pub fn prefer(&self, algorithms: &mut [Algorithm]) {
        let same = |a: &Algorithm, b: Algorithm| *a == b || (a.clone().is_rsa() && b.is_rsa());
        algorithms.sort_by_key(|algorithm| !self.keys.iter().any(|key| same(algorithm, key.algorithm())));
    }

    fn certifies(&self, hop: &Hop, certificate: &Certificate) -> bool {
        let authorities: Vec<_> = self.authorities.iter().map(|key| key.fingerprint(HashAlg::Sha256)).collect();
        let name = hop.get("hostkeyalias").unwrap_or(hop.hostname());
        let principals = certificate.valid_principals();
        certificate.validate(&authorities).is_ok()
            && certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && (principals.is_empty() || principals.iter().any(|principal| principal == name))
    }

    pub async fn verify(&self, hop: &Hop, shown: &PublicKeyOrCertificate, may_ask: bool) -> Result<()> {
        let key = bare_key(shown);
        let certificate =
            if let PublicKeyOrCertificate::Certificate(certificate) = shown { Some(certificate) } else { None };
        let name = recorded_name(hop);
        let fingerprint = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
        let deny = |message: String| Err(Denied(message).into());
        let signer = certificate.map(|certificate| PublicKey::from(certificate.signature_key().clone()));
        for key in std::iter::once(&key).chain(&signer) {
            if among(&self.revoked, key) || is_on_revocation_list(hop, key).await? {
                return deny(format!(
                    "the host key of {name} ({fingerprint}) or its authority is revoked; ask the host's owner about it"
                ));
            }
        }
        if among(&self.keys, &key) || certificate.is_some_and(|certificate| self.certifies(hop, certificate)) {
            return Ok(());
        }
        if hop.get("knownhostscommand").is_some() {
            return deny(format!("only ssh runs KnownHostsCommand, which may know the key of {name}; {USE_OPENSSH}"));
        }
        if !self.keys.is_empty() && !self.of_another_port {
            return deny(format!(
                "the host key of {name} has changed, and is now {fingerprint}. Someone may be listening in. \
                 If its owner confirms the new key, remove the old one with: ssh-keygen -R '{name}'"
            ));
        }
        let doubt =
            if certificate.is_some() { ", and its certificate is not valid for this name and time" } else { "" };
        let unknown = format!("the host key of {name} is not in known_hosts{doubt}: {fingerprint}");
        let trusted = match hop.get("stricthostkeychecking") {
            Some("accept-new" | "false" | "no" | "off") => {
                terminal::say(&format!("warning: {unknown}. Trusting it, as StrictHostKeyChecking says to."));
                true
            }
            Some("ask") if may_ask => {
                terminal::confirm(format!("Unknown host: {unknown}.\nTrust it and remember it?")).await
            }
            _ => false,
        };
        if !trusted {
            return deny(format!(
                "{unknown}. An unknown key is not trusted; connect once with `ssh` to check and record it"
            ));
        }
        remember(hop, &name, &key)
    }
}

/// `RevokedHostKeys` names a list of keys, or a binary KRL that only `ssh-keygen` reads.
async fn is_on_revocation_list(hop: &Hop, key: &PublicKey) -> Result<bool> {
    let Some(path) = hop.get("revokedhostkeys").map(|path| hop.path(path)) else { return Ok(false) };
    let list = std::fs::read(&path).with_context(|| format!("cannot read RevokedHostKeys {}", path.display()))?;
    if !list.starts_with(b"SSHKRL") {
        let listed: Vec<PublicKey> =
            String::from_utf8_lossy(&list).lines().filter_map(|line| line.parse().ok()).collect();
        return Ok(among(&listed, key));
    }
    let mut file = tempfile::NamedTempFile::new()?;
    writeln!(file, "{}", key.to_openssh()?)?;
    Ok(!Command::new("ssh-keygen").args(["-Q", "-f"]).args([&path, file.path()]).output().await?.status.success())
}

fn remember(hop: &Hop, name: &str, key: &PublicKey) -> Result<()> {
    let Some(path) = hop.paths("userknownhostsfile").into_iter().next() else { return Ok(()) };
    path.parent().map(crate::home::create_private).transpose()?;
    let unfinished = std::fs::read(&path).is_ok_and(|bytes| bytes.last().is_some_and(|&last| last != b'\n'));
    let line = format!("{}{name} {}\n", if unfinished { "\n" } else { "" }, key.to_openssh()?);
    let file = std::fs::File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
