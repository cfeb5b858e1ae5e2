//! `host add`, `list` and `remove`.

use anyhow::Result;
use serde_json::json;
use toml_edit::{Array, Item, Table as TomlTable, value};

use super::args::HostAdd;
use crate::app::{App, label_in};
use crate::config::{self, Config};
use crate::document::suggestion;
use crate::error::{Exit, usage};
use crate::text::Table;

pub fn add(app: &App, add: HostAdd) -> Result<Exit> {
    [Some(&add.name), add.target.as_ref()].into_iter().flatten().try_for_each(|name| config::check_target(name))?;
    if label_in(&add.name).is_some() || add.name.contains(',') {
        return Err(usage("a host's name cannot start with `label:` or hold a comma, as those choose among hosts"));
    }
    let agent = add
        .agent
        .as_ref()
        .map(|path| path.canonicalize().map_err(|error| usage(format!("--agent {}: {error}", path.display()))))
        .transpose()?;
    let known = app.config.hosts.get(&add.name);
    // Ownership was claimed for a machine, not for a name.
    let same_machine = known.is_some_and(|known| {
        add.target.as_ref().is_none_or(|target| target == known.ssh.as_ref().unwrap_or(&add.name))
    });
    let owner = add.owner || (same_machine && known.is_some_and(|known| known.owner));
    Config::edit(|document| {
        let mut implicit = TomlTable::new();
        implicit.set_implicit(true);
        let hosts = document.entry("hosts").or_insert(Item::Table(implicit));
        let fresh = if hosts.is_inline_table() { value(toml_edit::InlineTable::new()) } else { toml_edit::table() };
        let host = hosts[&add.name].or_insert(fresh);
        if let Some(target) = add.target {
            host["ssh"] = value(target);
        }
        if let Some(path) = agent {
            host["agent"] = value(path.to_string_lossy().as_ref());
        }
        host["owner"] = value(owner);
        let texts = [
            ("scheduler", add.scheduler.map(|scheduler| scheduler.to_string())),
            ("transport", add.transport.map(|transport| transport.to_string())),
            ("idle_vram", add.idle_vram),
            ("state_dir", add.state_dir),
        ];
        for (key, text) in texts.into_iter().filter_map(|(key, text)| Some((key, text?))) {
            host[key] = value(text);
        }
        let slurm = [("partition", &add.partition), ("account", &add.account), ("time", &add.time)];
        let slurm = slurm.into_iter().filter_map(|(key, text)| Some((key, value(text.as_ref()?))));
        let args = (!add.sbatch_args.is_empty()).then(|| ("args", value(add.sbatch_args.iter().collect::<Array>())));
        for (key, setting) in slurm.chain(args) {
            host["slurm"].or_insert(value(toml_edit::InlineTable::new()))[key] = setting;
        }
        let lists = [
            ("watch", &add.watch, known.map(|k| &k.watch)),
            ("protected", &add.protected, known.map(|k| &k.protected)),
            ("labels", &add.labels, known.map(|k| &k.labels)),
        ];
        for (key, new, old) in lists {
            if new.is_empty() {
                continue;
            }
            let kept = old.into_iter().flatten().filter(|name| !new.contains(name));
            host[key] = value(kept.chain(new).collect::<Array>());
        }
    })?;
    let role = if add.scheduler.or(known.and_then(|known| known.scheduler)).is_some() {
        "Runs there are Slurm jobs, and valctl will stop nothing."
    } else if owner {
        "You own it, so valctl will ask you before it stops anything."
    } else {
        "You are a guest there, so valctl will stop nothing."
    };
    let verb = if known.is_some() { "Changed" } else { "Added" };
    app.show(json!({ "host": add.name, "owner": owner }), || {
        format!("{verb} {0}. {role}\nNext: valctl host check {0}", add.name)
    })?;
    Ok(Exit::Done)
}

pub fn list(app: &App) -> Result<Exit> {
    let default = app.host(None).ok().map(|host| host.name);
    let mut table = Table::new(["host", "ssh", "role", "labels", "watch", "protected"]);
    let mut hosts = Vec::new();
    for (name, settings) in &app.config.hosts {
        let ssh = settings.ssh.clone().unwrap_or_else(|| name.clone());
        let is_default = default.as_ref() == Some(name);
        let role = settings.scheduler.map_or(if settings.owner { "owner" } else { "guest" }, |_| "slurm");
        let shown = if is_default { format!("{name} (default)") } else { name.clone() };
        table.row([
            shown,
            ssh.clone(),
            role.into(),
            settings.labels.join(", "),
            settings.watch.join(", "),
            settings.protected.join(", "),
        ]);
        let mut host = json!(settings);
        host["name"] = json!(name);
        host["ssh"] = json!(ssh);
        host["default"] = json!(is_default);
        hosts.push(host);
    }
    app.show(json!({ "hosts": hosts }), || {
        if hosts.is_empty() {
            "No hosts yet. Add one with: valctl host add NAME [user@address]".into()
        } else {
            table.text(crate::terminal::width())
        }
    })?;
    Ok(Exit::Done)
}

pub fn remove(app: &App, name: &str) -> Result<Exit> {
    if !app.config.hosts.contains_key(name) {
        return Err(usage(format!(
            "there is no host `{name}` in config.toml; {}",
            suggestion(name, app.config.hosts.keys())
        )));
    }
    Config::edit(|document| {
        document["hosts"].as_table_like_mut().and_then(|hosts| hosts.remove(name));
        if app.config.default_host.as_deref() == Some(name) {
            document.remove("default_host");
        }
    })?;
    app.show(json!({ "removed": name }), || {
        format!("Removed {name} from config.toml. Its runs stay stored, and the host is untouched.")
    })?;
    Ok(Exit::Done)
}
