//! The names and secrets that a mask has to hide, and the evidence that it has to leave alone.

use std::collections::BTreeSet;

use valctl_proto::event::Event;
use valctl_proto::host::Holder;

use crate::home::user_home;
use crate::judge::runs::combine::ReportedRun;
use crate::model::RunResult;
use crate::store::AbsentHost;
use crate::text::{brief, credentials, quoted};

pub struct Identities {
    pub(super) homes: BTreeSet<String>,
    pub(super) users: BTreeSet<String>,
    pub(super) hosts: BTreeSet<String>,
    pub(super) secrets: BTreeSet<String>,
    /// Names, versions and quotations that stay as they are, even where they look like an identity.
    pub(super) evidence: BTreeSet<String>,
}

impl Default for Identities {
    /// Starts with the workstation's own home, user and host name.
    fn default() -> Self {
        Identities {
            homes: [user_home(), "/root".into()].into(),
            users: std::env::var("USER").into_iter().collect(),
            hosts: [rustix::system::uname().nodename().to_string_lossy().into_owned()].into(),
            secrets: BTreeSet::new(),
            evidence: BTreeSet::new(),
        }
    }
}

impl Identities {
    /// `target` is what `ssh` would be given.
    pub fn add_target(&mut self, target: &str) {
        let target = target.trim_start_matches("ssh://");
        let (user, host) = target.rsplit_once('@').map_or((None, target), |(user, host)| (Some(user), host));
        self.users.extend(user.map(String::from));
        self.hosts.insert(host.split(':').next().unwrap_or(host).to_owned());
    }

    /// No run tells the machine's own name, but the failure to reach it may.
    pub fn add_absent(&mut self, absent: &AbsentHost) {
        self.add_target(&absent.host);
        let unreached = absent.error.message.split_once("cannot reach ");
        if let Some(target) = unreached.and_then(|(_, rest)| rest.split(' ').next()) {
            self.add_target(target);
        }
    }

    fn add_holders<'a>(&mut self, holders: impl IntoIterator<Item = &'a Holder>) {
        self.users.extend(holders.into_iter().filter_map(|holder| holder.user.clone()));
    }

    pub fn add_url(&mut self, url: &str) {
        self.hosts.extend(url::Url::parse(url).ok().and_then(|url| url.domain().map(str::to_owned)));
    }

    pub fn add_run(&mut self, ReportedRun { run, target, rules, secrets, .. }: &ReportedRun) {
        self.secrets.extend(secrets.iter().cloned());
        // The login's variables are in no plan.
        let environments = run.steps.iter().map(|step| &step.env).chain(run.variants.iter().map(|own| &own.env));
        for (name, value) in environments.flatten() {
            self.secrets.extend(credentials::find_in_value(name, value).into_iter().map(|at| value[at].to_owned()));
        }
        self.add_target(target);
        self.hosts.insert(run.host.clone());
        self.add_holders(run.approvals.iter().map(|yes| yes.holder()));
        self.add_holders(run.environment.gpus.iter().flat_map(|gpu| &gpu.holders));
        for url in run.variants.iter().flat_map(|variant| &variant.url) {
            self.add_url(url);
        }
        if let Some(machine) = &run.environment.machine {
            self.homes.insert(machine.home.clone());
            self.users.insert(machine.user.clone());
            self.hosts.insert(machine.hostname.clone());
            self.hosts.extend(machine.hostname.split('.').next().map(String::from));
        }
        self.add_evidence(run);
        self.evidence.extend(rules.pins.packages.values().filter_map(|pin| pin.version.clone()));
        let cells = rules.variants.values().map(|own| &own.cell).chain(rules.cases.values().map(|own| &own.cell));
        self.evidence.extend(cells.flat_map(|cell| [cell.base.clone(), cell.name()]));
    }

    fn add_evidence(&mut self, run: &RunResult) {
        let evidence = &mut self.evidence;
        let pythons = run.environment.software.iter().flat_map(|software| &software.pythons);
        evidence.extend(pythons.flat_map(|python| python.packages.values()).map(|package| package.version.clone()));
        evidence.extend(run.environment.gpus.iter().map(|gpu| gpu.name.clone()).chain(run.environment.gpu_model()));
        evidence.extend(run.steps.iter().map(|step| step.name.clone()));
        for (variant, case) in run.cases() {
            evidence.extend([variant.name.clone(), case.name.clone(), brief(&case.request, 400)]);
            evidence.extend(case.model.clone().filter(|model| !model.starts_with('/')));
        }
        let of_outputs = run.findings.iter().filter(|found| found.subject.sample.is_some());
        evidence.extend(of_outputs.map(|found| found.message.clone()));
        evidence.extend(run.pairs().filter_map(|pair| Some(pair.difference.as_ref()?.text())));
        for flip in run.comparisons.iter().filter_map(|comparison| comparison.flips.first()) {
            evidence.extend(flip.baseline.iter().chain(&flip.candidate).map(|answer| quoted(answer)));
        }
    }

    pub fn add_event(&mut self, event: &Event) {
        match event {
            Event::Approved { approval } => match approval.by() {
                by if by.contains('@') => self.add_target(by),
                by => {
                    self.users.insert(by.to_owned());
                }
            },
            Event::Waiting { holders, .. } => self.add_holders(holders),
            _ => {}
        }
    }
}
