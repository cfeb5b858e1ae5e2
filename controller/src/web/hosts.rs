//! What the hosts looked like when last asked. They are asked only while someone has the page open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::Site;
use crate::config::Host;
use crate::remote::link::{ConnectMode, Link};
use crate::store::RunRecord;
use crate::view::host::Checked;

const FRESH: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Statuses(Mutex<HashMap<String, HostStatus>>);

impl Statuses {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, HostStatus>> {
        self.0.lock().expect("no panic under this lock")
    }
}

struct HostStatus {
    /// When the host last answered. It is absent while the host is being asked.
    at: Option<Instant>,
    shown: Value,
}

impl Site {
    /// The configured hosts and those of open runs. It never waits for one.
    pub(super) fn hosts(self: &Arc<Self>, open: &[RunRecord]) -> Result<Vec<Value>> {
        let app = self.app.reloaded()?;
        let configured = app.config.hosts.keys().filter_map(|name| app.host(Some(name)).ok());
        let hosts: indexmap::IndexMap<String, Host> =
            open.iter().map(|run| app.host_of(run)).chain(configured).map(|host| (host.name.clone(), host)).collect();
        let mut statuses = self.hosts.lock();
        let shown = |(name, host): (String, Host)| {
            let unseen = !statuses.contains_key(&name);
            let status = statuses
                .entry(name.clone())
                .or_insert(HostStatus { at: None, shown: json!({ "host": name, "state": "checking" }) });
            if status.at.take_if(|at| at.elapsed() > FRESH).is_some() || unseen {
                let site = self.clone();
                let runtime = tokio::runtime::Handle::current();
                tokio::task::spawn_blocking(move || runtime.block_on(site.check(host)));
            }
            status.shown.clone()
        };
        Ok(hosts.into_iter().map(shown).collect())
    }

    async fn check(&self, host: Host) {
        let checking = async {
            let mut link = Link::open(&host, ConnectMode::InPassing).await?;
            let report = crate::remote::follow::inspect(&self.store, &host, &mut link, host.policy()).await?;
            anyhow::Ok(Checked::new(&host, report))
        };
        let mut shown = match checking.await {
            Ok(checked) => checked.card(),
            Err(error) => json!({ "host": host.name, "state": "unreachable", "headline": format!("{error:#}") }),
        };
        shown["at"] = chrono::Utc::now().format("%Y-%m-%d %H:%M:%S").to_string().into();
        self.hosts.lock().insert(host.name, HostStatus { at: Some(Instant::now()), shown });
    }
}
