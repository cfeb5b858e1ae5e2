//! How SQLite keeps a commit safe. Its write-ahead log is faster, but needs memory that all of the database's users share,
//! which two machines cannot have. A rollback journal needs only file locks.

use std::fs::File;
use std::path::Path;

use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};

/// Marks a store that has been used over a network, for the file server itself, to which the disk is local.
const SHARED: &str = "shared";

pub fn choose(store: &Path, options: SqliteConnectOptions) -> SqliteConnectOptions {
    let mark = store.join(SHARED);
    if mark.exists() || is_on_a_network(store) {
        let _ = File::create_new(mark);
        // The journal's file stays, since NFS may go on telling other machines that a new file is not there.
        options.journal_mode(SqliteJournalMode::Truncate).synchronous(SqliteSynchronous::Full)
    } else {
        // A commit that a power cut undoes takes its cursor along, and the host sends those records again.
        options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Normal)
    }
}

fn is_on_a_network(dir: &Path) -> bool {
    cfg!(target_os = "linux") && rustix::fs::statfs(dir).is_ok_and(|disk| may_be_shared(disk.f_type as u32))
}

/// By the numbers in Linux's `statfs(2)`, and the cluster file systems' own.
fn may_be_shared(magic: u32) -> bool {
    const NFS: u32 = 0x6969;
    const SMB: u32 = 0x517b;
    const SMB2: u32 = 0xfe53_4d42;
    const CIFS: u32 = 0xff53_4d42;
    const CEPH: u32 = 0x00c3_6400;
    const LUSTRE: u32 = 0x0bd0_0bd0;
    const GPFS: u32 = 0x4750_4653;
    const BEEGFS: u32 = 0x1983_0326;
    const AFS: u32 = 0x5346_414f;
    const PLAN_9: u32 = 0x0102_1997;
    /// It hides what is behind it, such as sshfs, GlusterFS or a virtual machine's shared folder.
    const FUSE: u32 = 0x6573_5546;
    [NFS, SMB, SMB2, CIFS, CEPH, LUSTRE, GPFS, BEEGFS, AFS, PLAN_9, FUSE].contains(&magic)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_file_systems_that_machines_share_go_without_the_write_ahead_log() {
        let nfs = 0x6969;
        let cifs = 0xff53_4d42;
        let ext4 = 0xef53;
        let tmpfs = 0x0102_1994;
        assert_eq!([nfs, cifs, ext4, tmpfs].map(super::may_be_shared), [true, true, false, false]);
    }
}
