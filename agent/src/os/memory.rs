//! The kernel's own figures on memory.

/// The number after `name` in a file of `/proc` that has a line for each.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find(|line| line.split([':', ' ']).next() == Some(name))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

fn field_of(path: &str, name: &str) -> Option<u64> {
    field(&std::fs::read_to_string(path).ok()?, name)
}

pub fn available_mib() -> Option<u32> {
    Some((field_of("/proc/meminfo", "MemAvailable")? >> 10) as u32)
}

/// How many processes the kernel has killed since it booted, for the machine's or a control group's lack of memory.
pub fn oom_kills() -> Option<u64> {
    field_of("/proc/vmstat", "oom_kill")
}

/// A process's private memory, from its `status`. Mapped files are left out, as the kernel drops them at will. Swap
/// counts, as a leak is the first thing to be swapped out.
pub fn private_kib(status: &str) -> Option<u64> {
    Some(field(status, "RssAnon")? + field(status, "VmSwap").unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_memory_has_the_swap_and_not_the_mapped_files() {
        let status = "Name:\tRssAnon 7\nVmRSS:\t 9070 kB\nRssAnon:\t   70 kB\nRssFile:\t 9000 kB\nVmSwap:\t 500 kB\n";
        assert_eq!(private_kib(status), Some(570));
        assert_eq!(private_kib("Name:\tzombie\nState:\tZ (zombie)\n"), None);
        assert_eq!(field("oom_kill_group 5\noom_kill 3\n", "oom_kill"), Some(3));
    }
}
