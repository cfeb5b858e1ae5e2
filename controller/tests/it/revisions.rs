//! Variants at revisions of a git repository.

use crate::support::*;

fn two_revisions(before: &str, after: &str, rest: &str) -> String {
    let variants = format!("[[variant]]\nname = 'main'\nrev = '{before}'\n[[variant]]\nname = 'pr'\nrev = '{after}'\n");
    format!("{}{variants}{TEAPOT}{rest}", Repository::PLAN)
}

#[test]
#[ignore = "needs git"]
fn each_commit_is_built_once_and_named_in_the_draft_and_the_clone_is_only_read() {
    let station = Workstation::local();
    let repository = Repository::new(&station, ["--delay-s 0.02", "--delay-s 0.4"]);
    station.write("repo/flags", "--picture black");
    let before = repository.digests();
    let plan = two_revisions("main~1", "main", "[[compare]]\nbaseline = 'main'\nmax.latency_ratio = 1.5\n");
    let run = station.launch(&plan).exits(Exit::Failed).says("uncommitted changes").run();
    assert_eq!(run["variants"].each("commit"), repository.hashes);
    assert_eq!((run["checks"].only()["metric"].text(), run["findings"].items().len()), ("latency_ratio", 0));
    station.valctl(&["logs", "1", "--variant", "build"]).succeeds().says("compiling");
    let draft = station.valctl(&["report"]).succeeds().says("Before and after").says("\"Change 1\"");
    draft.says(&repository.hashes[0]).says(&repository.hashes[1]).says("started once").never_says("/sources/");

    assert_eq!(station.launch(&plan).run()["builds"].each("reused"), [true; 2]);
    station.valctl(&["host", "clean", "--keep-builds"]).succeeds().never_says("build");
    assert_eq!(repository.builds(), repository.hashes);
    station.valctl(&["host", "clean"]).succeeds().says("Removed 2 builds");
    assert_eq!(station.launch(&plan).run()["builds"].each("reused"), [false; 2]);
    assert_eq!(station.launch(&plan.replace("compiling", "again")).run()["builds"].each("reused"), [false; 2]);
    assert_eq!(repository.digests(), before);
}

#[test]
#[ignore = "needs git"]
fn a_url_and_a_clones_origin_give_proposals_tags_and_short_hashes() {
    let station = Workstation::local();
    let repository = Repository::new(&station, [""; 4]);
    repository.shell("git update-ref refs/pull/7/head HEAD; git reset -q --hard HEAD~; git tag -am v1 v1 HEAD~");
    let url = format!("file://{}", station.path("repo").display());
    repository.shell(&format!("git clone -q {url} ../clone"));
    for repo in [url.as_str(), "clone"] {
        for (revs, commits) in [(["v1", "pull/7/head"], [1, 3]), ([&repository.hashes[0][..8], "HEAD"], [0, 2])] {
            let run = station.launch(&two_revisions(revs[0], revs[1], "").replace("~/repo", repo)).succeeds().run();
            assert_eq!(run["variants"].each("commit"), commits.map(|commit| repository.hashes[commit].as_str()));
        }
    }
}

#[test]
#[ignore = "needs git"]
fn a_bad_revision_starts_nothing_and_a_failed_build_ends_the_run_with_its_log() {
    let station = Workstation::local();
    Repository::new(&station, ["", "broken"]);
    station.launch(&two_revisions("main", "mian", "")).exits(Exit::Usage).says("no revision `mian`");
    station.launch(&two_revisions("main", "--all", "")).exits(Exit::Usage).says("not one revision");
    station
        .launch(&two_revisions("main", "main", "").replace("~/repo", "~/none"))
        .exits(Exit::Usage)
        .says("no git repository");
    station.launch(&two_revisions("main", "main", "").replace("{{source}}", ".")).exits(Exit::Usage).says("never run");
    assert!(station.runs().is_empty());
    let run = station.launch(&two_revisions("main~", "main", "")).exits(Exit::Failed).run();
    assert_eq!(run["variants"].each("started"), [false; 2]);
    run["variants"][1]["error"]["message"].mentions("did not build");
    assert_eq!(run["variants"][1]["error"]["log_tail"], serde_json::json!(["compiling", "broken"]));
    station.valctl(&["report"]).succeeds().says("`pr` did not build");
}

#[test]
#[ignore = "needs git"]
fn a_variant_cannot_set_what_the_build_uses_and_a_checkout_that_a_run_changed_is_built_afresh() {
    let station = Workstation::local();
    Repository::new(&station, [""]);
    let own_flags = two_revisions("main", "main", "[vars]\nhow = 'a'").replace("compiling", "{{how}}");
    let own_flags = own_flags.replace("name = 'pr'", "name = 'pr'\nvars.how = 'b'");
    station.launch(&own_flags).exits(Exit::Usage).says("variants share its builds");
    let patching = format!("{}{TEAPOT}", Repository::PLAN).replace("'exec ", "'echo >> $1/flags; exec ");
    let is_reused = |plan: &str| station.launch(plan).succeeds().run()["builds"][0]["reused"].clone();
    let leaving = format!("{}{TEAPOT}", Repository::PLAN);
    assert_eq!([&patching, &leaving, &leaving].map(|plan| is_reused(plan)), [false, false, true]);
}

#[test]
#[ignore = "needs a test host"]
fn builds_come_before_a_holder_is_stopped_and_a_failed_one_spares_it() {
    let host = TestHost::new();
    let resident = Resident::unit(&host, "");
    let station = host.workstation().owning();
    host.as_user(
        "git init -q repo && git -C repo -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m One",
    );
    let holder = resident.pid().unwrap();
    let plan = |last: &str| {
        let build = format!("test -d /proc/{holder} && test -z $CUDA_VISIBLE_DEVICES && {last}");
        format!(
            "source = {{ repo = 'repo', build = ['sh', '-c', '{build}'] }}\nworkdir = '{{{{source}}}}'\n{}",
            plan(&[], "")
        )
    };
    station.write("plan.toml", plan("false"));
    station.agree(&["launch", "plan.toml"]).exits(Exit::Failed).says("did not build");
    assert_eq!(resident.starts().len(), 1);
    station.write("plan.toml", plan("true"));
    station.agree(&["launch", "plan.toml"]).succeeds();
    resident.wait_until_back();
    assert_eq!(resident.starts().len(), 2);
    host.assert_nothing_is_left();
}

/// A plan that builds each of these revisions of `~/clone`, and starts a server that needs nothing of it.
fn building(build: &str, revs: &[&str]) -> String {
    let variants: String = revs.iter().map(|rev| format!("[[variant]]\nname = '{rev}'\nrev = '{rev}'\n")).collect();
    let source = format!("[source]\nrepo = '~/clone'\nbuild = ['sh', '-exc', {build:?}]\n");
    format!("workdir = '{{{{source}}}}'\n{source}[serve]\ncommand = '{SERVER}'\n{variants}{TEAPOT}")
}

#[test]
#[ignore = "needs git"]
fn a_partial_clone_builds_with_what_it_lacks_and_what_only_it_has() {
    for options in ["--filter=blob:none", "--filter=blob:none --depth 2"] {
        let station = Workstation::local();
        let repository = Repository::new(&station, ["zero", "one", "two", "proposed"]);
        repository.shell(&format!(
            "git update-ref refs/pull/7/head HEAD; git reset -q --hard HEAD~; git config uploadpack.allowFilter true
             git clone -q {options} file://$PWD ../clone; cd ../clone; echo own >flags; git commit -qam Own"
        ));
        let digests = || repository.shell("find ../clone -type f | sort | xargs sha256sum");
        let before = digests();
        let build = "echo $(git show HEAD:flags) $(cat flags) >>~/built";
        station.launch(&building(build, &["main~2", "main", "pull/7/head"])).succeeds();
        assert_eq!(station.read("built"), "one one\nown own\nproposed proposed\n", "{options}");
        assert_eq!(digests(), before);
    }
}

#[test]
#[ignore = "needs git"]
fn a_clone_without_trees_builds_what_its_origin_has_with_its_tags() {
    let station = Workstation::local();
    let repository = Repository::new(&station, ["zero", "one"]);
    repository.shell(
        "git config uploadpack.allowFilter true; git tag -am v1 v1 HEAD~
         git clone -q --filter=tree:0 file://$PWD ../clone; git -C ../clone commit -q --allow-empty -m Own",
    );
    station.launch(&building("echo $(git describe) $(cat flags) >~/built", &["main~2"])).succeeds();
    assert_eq!(station.read("built"), "v1 zero\n");
    station.launch(&building("true", &["main"])).exits(Exit::Usage).says("push it");
}

#[test]
#[ignore = "needs git and git-lfs"]
fn lfs_files_come_from_the_clone_or_else_from_its_origin() {
    needs_programs(&["git-lfs"]);
    let station = Workstation::local();
    let repository = Repository::new(&station, [""]);
    repository.shell(
        "git lfs install; git lfs track weights
         for text in old new; do echo $text >weights; git add .; git commit -qm $text; done
         git clone -q file://$PWD ../clone; cd ../clone; echo own >weights; git commit -qam Own",
    );
    station.launch(&building("cat weights >>~/built", &["main~2", "main"])).succeeds();
    assert_eq!(station.read("built"), "old\nown\n");
}

#[test]
#[ignore = "needs git"]
fn a_checkout_finds_a_relative_submodule_and_needs_no_folder_but_its_own() {
    let station = Workstation::local();
    let repository = Repository::new(&station, ["of the library"]);
    repository.shell(
        "git config --global protocol.file.allow always; git clone -q . ../library
         git submodule -q add ../library; git commit -qm Library; git tag -am v1 v1; git clone -q . ../clone",
    );
    let build = "git submodule update --init; cat library/flags >~/built; cp -R . ~/moved";
    station.launch(&building(build, &["main"])).succeeds();
    assert_eq!(station.read("built"), "of the library");
    // A container sees no more than this.
    station.valctl(&["host", "clean"]).succeeds();
    assert_eq!(repository.shell("git -C ../moved describe"), "v1");

    repository.shell("git -C ../clone remote set-url origin https://me:a-password@localhost/repo");
    station.launch(&building("git remote get-url origin >~/built", &["main"])).succeeds();
    assert_eq!(station.read("built"), "https://localhost/repo\n");
}
