//! Logs in with the ssh-agent's keys and the key files, asking for a passphrase only when nothing else works.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{
    Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, load_openssh_certificate, load_public_key,
    load_secret_key,
};

use super::config::Hop;
use super::{Denied, Session, USE_OPENSSH};
use crate::terminal;

const PASSPHRASE_TRIES: usize = 3;

/// Kept for this process, so that reconnecting does not ask again.
static UNLOCKED: Mutex<BTreeMap<PathBuf, Arc<PrivateKey>>> = Mutex::new(BTreeMap::new());

fn beside(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].join("".as_ref()).into()
}

fn public_half(path: &Path) -> Option<PublicKey> {
    let inside = || Some(PrivateKey::from_openssh(std::fs::read(path).ok()?).ok()?.public_key().clone());
    load_public_key(beside(path, ".pub")).or_else(|_| load_public_key(path)).ok().or_else(inside)
}

struct Login<'a> {
    session: &'a mut Session,
    hop: &'a Hop,
    tried: Vec<String>,
    /// Each refusal counts against the server's MaxAuthTries, so no key is offered twice.
    refused: Vec<PublicKey>,
}

pub async fn log_in(session: &mut Session, hop: &Hop, may_ask: bool) -> Result<()> {
    let files: Vec<PathBuf> = hop.all("identityfile").map(|file| hop.path(file)).collect();
    let mut login = Login { session, hop, tried: Vec::new(), refused: Vec::new() };
    let present: Vec<&PathBuf> = files.iter().filter(|file| file.exists()).collect();
    let named: Vec<PublicKey> = files.iter().filter_map(|file| public_half(file)).collect();
    if login.with_agent(&named).await? {
        return Ok(());
    }
    let mut locked = Vec::new();
    for file in present {
        let algorithm = public_half(file).map(|key| key.algorithm());
        if matches!(algorithm, Some(Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256)) {
            login.tried.push(format!("{} (a FIDO key, which works only through the ssh-agent)", file.display()));
            continue;
        }
        let remembered = UNLOCKED.lock().expect("no panic under this lock").get(file).cloned();
        match remembered.map_or_else(|| load_secret_key(file, None).map(Arc::new), Ok) {
            Ok(key) if login.with_key(file, key.clone()).await? => return Ok(()),
            Ok(_) => {}
            Err(russh::keys::Error::KeyIsEncrypted) => locked.push(file),
            Err(error) => login.tried.push(format!("{} (unusable: {error})", file.display())),
        }
    }
    for file in locked {
        match unlock(file, may_ask).await {
            Some(key) if login.with_key(file, key.clone()).await? => return Ok(()),
            Some(_) => {}
            None => {
                login.tried.push(format!("{} (needs its passphrase: use a terminal, or `ssh-add` it)", file.display()))
            }
        }
    }
    // Tailscale SSH and the like know who is calling, and ask for no key.
    if login.session.authenticate_none(hop.user()).await.is_ok_and(|answer| answer.success()) {
        return Ok(());
    }
    let tried = if login.tried.is_empty() {
        "nothing, as there is no key in an ssh-agent or a key file".into()
    } else {
        login.tried.join(", ")
    };
    Err(Denied(format!(
        "{} accepted no key for user {}; tried {tried}. valctl's own client logs in with keys only; for a password, a one-time code, a FIDO key, Kerberos or ControlMaster, {USE_OPENSSH}",
        hop.label(),
        hop.user()
    ))
    .into())
}

async fn unlock(file: &Path, may_ask: bool) -> Option<Arc<PrivateKey>> {
    if !may_ask {
        return None;
    }
    for _ in 0..PASSPHRASE_TRIES {
        let passphrase = terminal::passphrase(format!("Enter passphrase for key {}: ", file.display()))
            .await
            .filter(|typed| !typed.is_empty())?;
        if let Ok(key) = load_secret_key(file, Some(&passphrase)).map(Arc::new) {
            UNLOCKED.lock().expect("no panic under this lock").insert(file.to_owned(), key.clone());
            return Some(key);
        }
    }
    None
}

impl Login<'_> {
    async fn hash_for(&self, key: &PublicKey) -> Result<Option<HashAlg>> {
        if !key.algorithm().is_rsa() {
            return Ok(None);
        }
        Ok(self.session.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha256)))
    }

    async fn with_agent(&mut self, named: &[PublicKey]) -> Result<bool> {
        let socket = match self.hop.raw("identityagent") {
            Some("none") => None,
            None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
            Some(name) if name.starts_with('$') && !name.starts_with("${") => {
                std::env::var_os(&name[1..]).map(PathBuf::from)
            }
            Some(path) => Some(self.hop.path(path)),
        };
        let Some(socket) = socket else { return Ok(false) };
        let Ok(mut agent) = AgentClient::connect_uds(&socket).await else {
            self.tried.push("the ssh-agent (it does not answer)".into());
            return Ok(false);
        };
        let key_of = |identity: &AgentIdentity| match identity {
            AgentIdentity::PublicKey { key, .. } => key.clone(),
            AgentIdentity::Certificate { certificate, .. } => certificate.public_key().clone().into(),
        };
        let is_named = |identity: &AgentIdentity| named.iter().any(|key| key.key_data() == key_of(identity).key_data());
        let mut identities = agent.request_identities().await.unwrap_or_default();
        identities.retain(|identity| is_named(identity) || !self.hop.is_on("identitiesonly"));
        identities.sort_by_key(|identity| !is_named(identity));
        for identity in identities {
            let key = key_of(&identity);
            let user = self.hop.user();
            let hash = self.hash_for(&key).await?;
            let answer = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    self.session.authenticate_publickey_with(user, key, hash, &mut agent).await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    self.session.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                }
            };
            if answer.is_ok_and(|answer| answer.success()) {
                return Ok(true);
            }
            self.tried.push(format!("the ssh-agent's {} key {}", key.algorithm(), key.fingerprint(HashAlg::Sha256)));
            self.refused.push(key);
        }
        Ok(false)
    }

    async fn with_key(&mut self, file: &Path, key: Arc<PrivateKey>) -> Result<bool> {
        let public = key.public_key().clone();
        let key = PrivateKeyWithHashAlg::new(key, self.hash_for(&public).await?);
        let files = self.hop.all("certificatefile").map(|path| self.hop.path(path)).chain([beside(file, "-cert.pub")]);
        let certificates: Vec<_> = files.filter_map(|path| load_openssh_certificate(path).ok()).collect();
        for certificate in certificates.into_iter().filter(|certificate| certificate.public_key() == public.key_data())
        {
            if self.session.authenticate_openssh_cert(self.hop.user(), key.clone(), certificate).await?.success() {
                return Ok(true);
            }
        }
        self.tried.push(file.display().to_string());
        let fresh = self.refused.iter().all(|refused| refused.key_data() != public.key_data());
        Ok(fresh && self.session.authenticate_publickey_direct(self.hop.user(), key).await?.success())
    }
}
