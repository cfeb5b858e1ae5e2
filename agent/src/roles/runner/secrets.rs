//! Which of a run's secrets each of its processes gets.

use std::collections::BTreeMap;

use valctl_proto::event::Role;

use super::Runner;

impl Runner {
    /// The secrets that a process gets. A server's key goes to that server and its clients alone. A build may run a
    /// stranger's code, so it gets only what `[source]` names.
    pub(super) fn secrets_for(&self, role: &Role) -> BTreeMap<String, String> {
        let shared = self.setup.secret_env.iter();
        let names: Vec<&String> = match role {
            Role::Step(_) => shared.collect(),
            Role::Variant(variant) | Role::Client { variant, .. } => shared.chain(self.keys_of(variant)).collect(),
            Role::Build(_) => self.job.source.iter().flat_map(|source| &source.secret_env).collect(),
            Role::Pull(_) => Vec::new(),
        };
        let mut secrets = self.setup.secrets.clone();
        secrets.retain(|name, _| names.contains(&name));
        secrets
    }

    /// The names of the secrets that are sent to this variant's server.
    fn keys_of(&self, variant: &str) -> Vec<&String> {
        let server = self.job.variant(variant).and_then(|variant| variant.server.as_ref());
        let headers = server.into_iter().flat_map(|server| &server.headers);
        headers.filter_map(|header| header.secret.as_ref()).collect()
    }
}
