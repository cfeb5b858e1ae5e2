//! AMD's cards, on a stand-in for the driver's files. No real one has been tried.

use crate::support::*;

#[allow(clippy::duplicate_mod)]
#[path = "."]
mod again {
    mod consent;
    mod restoring;
    mod sampling;
}

#[test]
#[ignore = "needs a test host"]
fn a_card_is_named_held_and_chosen_by_the_number_that_rocm_gives_it() {
    let host = TestHost::new();
    host.set_gpu("cards", 2);
    host.use_amd();
    let station = host.workstation();
    host.hold_vram(host.spawn("sleep 1000"), "9000 gpu=1");
    let gpus = wait_for("the holder", || {
        Some(station.check().json()["gpus"].clone()).filter(|gpus| gpus[1]["used_mib"] == 9000)
    });
    assert_eq!((gpus.each("vendor"), &gpus[1]["holders"].only()["process"]), (vec!["amd".into(); 2], &"sleep".into()));
    let step = "[[step]]\nname = 'a'\ncommand = ['sh', '-c', 'echo $ROCR_VISIBLE_DEVICES $HIP_VISIBLE_DEVICES']\n";
    station.launch(&format!("{step}[gpu]\ndevices = [1]")).exits(Exit::Held);
    station.launch(step).succeeds();
    assert_eq!(station.valctl(&["logs", "1", "--raw"]).stdout, "1 0\n");
    station.valctl(&["report", "1"]).says("Stand-in AMD GPU 24GB, 24576 MiB").says("amdgpu ").never_says("CUDA");
}

#[test]
#[ignore = "needs a test host"]
fn what_an_idle_mi300x_holds_is_nobodys() {
    let host = TestHost::new();
    host.set_gpu("hidden", 284);
    host.use_amd();
    let station = host.workstation();
    let step = "[[step]]\nname = 'a'\ncommand = 'true'\n";
    station.launch(step).succeeds();
    host.set_gpu("hidden", 900);
    wait_until("the card to fill", || station.check().json()["gpus"][0]["used_mib"] == 900);
    station.launch(step).exits(Exit::Held);
}
