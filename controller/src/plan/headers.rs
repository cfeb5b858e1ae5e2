//! Which `headers` and `api_key_env` are meant for a variant's server. A key never follows a variant to another server.

use valctl_proto::secret::MARKER_START;

use super::command::Scope;
use super::lineage::{Lineage, Member};
use super::raw::{self, Command, Scalar, Table};
use super::resolver::Resolver;
use crate::document::At;

/// Where requests go.
#[derive(PartialEq)]
enum Destination {
    /// All servers that valctl starts count as one, since they are the plan's own commands.
    Started,
    /// The scheme, host and port of a `url`.
    Origin(String),
}

impl Destination {
    /// The destination that a table's `command` or `url` gives, if it has either.
    fn of(scope: &Scope, command: &Option<Command>, url: &Option<String>) -> Option<Self> {
        if command.is_some() {
            return Some(Destination::Started);
        }
        let written = url.as_ref()?;
        let filled = scope.word(written, &mut Default::default()).map_or(written.clone(), |word| word.shown());
        let origin = url::Url::parse(filled.trim()).map(|url| url.origin().ascii_serialization());
        Some(Destination::Origin(origin.unwrap_or(filled)))
    }
}

/// What `[serve]` or one variant says to send with every request.
pub struct HeaderKeys<'a> {
    pub headers: &'a Table<Scalar>,
    pub api_key_env: Option<&'a String>,
    pub at: At,
}

impl<'a> Resolver<'a> {
    /// The keys of `[serve]` and of the lineage, oldest first, from the last table that changed the destination.
    pub(super) fn header_keys(&mut self, lineage: &Lineage<'a>, scope: &Scope) -> Vec<HeaderKeys<'a>> {
        let serve = &self.raw.serve;
        let mut destination = Destination::of(scope, &serve.command, &serve.url);
        if destination.is_none() {
            self.check_that_one_server_inherits_the_key(scope);
        }
        let mut tables = vec![HeaderKeys {
            headers: &serve.headers,
            api_key_env: serve.api_key_env.as_ref(),
            at: At::root("serve"),
        }];
        for Member { variant, at } in &lineage.members {
            if let Some(own) = Destination::of(scope, &variant.command, &variant.url) {
                if destination.is_some_and(|earlier| earlier != own) {
                    tables.clear();
                }
                destination = Some(own);
            }
            tables.push(HeaderKeys {
                headers: &variant.headers,
                api_key_env: variant.api_key_env.as_ref(),
                at: at.clone(),
            });
        }
        tables
    }

    /// Where `[serve]` names no server, only the variants say whose its key is.
    fn check_that_one_server_inherits_the_key(&mut self, scope: &Scope) {
        let plan = self.raw;
        let has_a_key = plan.serve.api_key_env.as_ref().is_some_and(|name| !name.trim().is_empty());
        let is_secret = |value: &Scalar| {
            let value = value.to_string();
            self.secret_at_the_end(&value).is_some() || value.contains(MARKER_START)
        };
        let has_a_secret_header = plan.serve.headers.values().any(is_secret);
        let inherits = |variant: &&raw::Variant| {
            variant.from.is_none() && (has_a_secret_header || (has_a_key && variant.api_key_env.is_none()))
        };
        let heirs = plan.variant.iter().filter(inherits);
        let mut destinations = heirs.filter_map(|variant| Destination::of(scope, &variant.command, &variant.url));
        let Some(first) = destinations.next() else { return };
        if destinations.any(|other| other != first) {
            self.problem(
                &At::root("serve").at(if has_a_secret_header { "headers" } else { "api_key_env" }),
                "this would send one key to different servers; move it to each variant that it is for",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::document::Document;
    use crate::plan::{Overrides, Plan, Purpose};

    const KEYS: &str = "api_key_env = 'KEY'\nheaders.X-Team = 'a'";

    /// What the last variant sends: the name of each header's secret, or else its text.
    fn sent(serve: &str, variants: &[&str]) -> anyhow::Result<Vec<String>> {
        let mut text = format!("[[case]]\nname = 'c'\nkind = 'chat'\nprompts = ['a']\n[serve]\n{serve}\n");
        for (index, variant) in variants.iter().enumerate() {
            text += &format!("[[variant]]\nname = 'v{index}'\n{variant}\n");
        }
        let mut plan = Plan::of(&Document { path: "plan.toml".into(), text }, &Overrides::default(), Purpose::Judge)?;
        let headers = plan.job.variants.pop().unwrap().server.unwrap().headers;
        Ok(headers.into_iter().map(|header| header.secret.unwrap_or(header.text)).collect())
    }

    #[test]
    fn a_key_and_headers_are_inherited_only_for_the_same_server() {
        let started = "command = 's {{port}}'";
        let running = "url = 'https://a.example/v1'";
        for (serve, variant, expected) in [
            (running, "url = 'https://b.example/v1'", &[][..]),
            (running, "url = 'https://a.example:8443'", &[]),
            (running, "url = 'http://a.example'", &[]),
            (running, started, &[]),
            (started, running, &[]),
            (running, "url = 'https://b.example'\napi_key_env = 'OWN'", &["OWN"]),
            (running, "", &["a", "KEY"]),
            (running, "url = 'https://A.example:443/other/v1'", &["a", "KEY"]),
            (started, "command = 't {{port}}'", &["a", "KEY"]),
            ("", running, &["a", "KEY"]),
        ] {
            assert_eq!(sent(&format!("{serve}\n{KEYS}"), &[variant]).unwrap(), expected, "{serve}; {variant}");
        }
        let parent = format!("{running}\n{KEYS}");
        assert_eq!(sent("", &[&parent, "from = 'v0'\nurl = 'https://b.example'"]).unwrap(), [""; 0]);
        assert_eq!(sent("", &[&parent, "from = 'v0'"]).unwrap(), ["a", "KEY"]);
    }

    #[test]
    fn a_shared_key_that_could_be_for_either_server_is_refused() {
        let first = "url = 'https://a.example'";
        let refusal = sent(KEYS, &[first, "url = 'https://b.example'"]).unwrap_err();
        assert!(format!("{refusal:#}").contains("one key to different servers"), "{refusal:#}");
        assert_eq!(sent(KEYS, &["url = 'https://b.example'\napi_key_env = ''", first]).unwrap(), ["a", "KEY"]);
    }
}
