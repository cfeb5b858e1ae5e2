//! Resolves `[[step]]`.

use valctl_proto::job::Step;
use valctl_proto::metric::{self, Level};

use super::StepRules;
use super::resolver::Resolver;
use crate::document::At;

impl Resolver<'_> {
    pub(super) fn steps(&mut self) -> Vec<Step> {
        let raw = self.raw;
        let scope = self.host_scope([]);
        let mut steps = Vec::new();
        for (index, step) in raw.step.iter().enumerate() {
            let at = At::root("step").at(index);
            self.check_name(&step.name, &at, self.rules.steps.contains_key(&step.name));
            let known = [metric::limitable(&[Level::Step]), step.extract.keys().cloned().collect()].concat();
            let rules = StepRules {
                extract: self.extract(&step.extract, &at),
                limits: self.limits(&step.min, &step.max, &known, &at),
                allow: self.allow(&step.allow_failure, &at),
            };
            self.rules.steps.insert(step.name.clone(), rules);
            let mut launch = self.placed_command(&scope, &step.command, &at.at("command"));
            self.check_container(&mut launch, &at.at("command"));
            self.set_rev(&mut launch, &scope, None);
            let devices = self.devices(None);
            self.check_cards_of_a_step(&launch, &devices, &at.at("command"));
            steps.push(Step {
                name: step.name.clone(),
                launch,
                devices,
                timeout_s: self.seconds(&step.timeout, &at.at("timeout")).unwrap_or(3600.0),
            });
        }
        steps
    }
}
