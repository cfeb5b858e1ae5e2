# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_valctl_global_optspecs
    string join \n json ssh-config= v/verbose h/help V/version
end

function __fish_valctl_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_valctl_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_valctl_using_subcommand
    set -l cmd (__fish_valctl_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c valctl -n "__fish_valctl_needs_command" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_needs_command" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_needs_command" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_needs_command" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_needs_command" -s V -l version -d 'Print version'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "check" -d 'Find out whether a server works, with no plan'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "host" -d 'Check hosts, and keep the list of them'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "init" -d 'Write a starter plan'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "plan" -d 'Work with plans, without a host'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "launch" -d 'Run a plan, follow it and judge it. Ctrl-C detaches'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "serve" -d 'Start a plan\'s server, and keep it up for curl and for --against'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "bisect" -d 'Find the first commit of a plan\'s repository at which it fails'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "status" -d 'List open runs and the latest ended ones'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "attach" -d 'Follow a run to its end, and exit as launch would'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "logs" -d 'Print what a run\'s servers and commands printed'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "show" -d 'Print a run\'s prompts and replies, failures first'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "cancel" -d 'Stop a run, and put back what it stopped'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "resume" -d 'Start a new run of what an ended one did not finish'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "approve" -d 'At a terminal, answer a waiting run\'s request to stop a holder'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "results" -d 'Show verdicts and figures. Exits 0 whatever they are'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "compare" -d 'Score two pictures, videos, folders or runs (run:N) against each other'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "inspect" -d 'Look for blank, damaged or garbled pictures, videos, sounds and .txt files'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "recheck" -d 'Judge a run\'s stored evidence again, with no host'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "note" -d 'Add a caveat to a run, for its reports'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "baseline" -d 'Print limits derived from a run, to paste into its plan'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "report" -d 'Write the draft comment, or one self-contained page. valctl never posts it'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "export" -d 'Write runs to one masked archive, with their plans, evidence, outputs and baselines'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "import" -d 'Add the runs of an archive, and judge them here. Nothing that it names is run'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "remove" -d 'Delete ended runs, and the outputs that only they use'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "prune" -d 'Delete the ended runs that are older than an age, unless a newer one cites them'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "daemon" -d 'Follow every open run, judge each as it ends, notify, and serve the web page'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "generate" -d 'Print shell completions, the man page or the plan schema'
complete -c valctl -n "__fish_valctl_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand check" -l against -d 'The server of this `valctl serve` run' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l host -d 'A host, or the first free one of A,B or label:NAME' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l model -d 'The model to ask for. Default: the first that the server lists' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l kind -d 'chat, completion, embedding, image, edit or speech. Default: the first of these that the server answers' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l only -d 'Run only these tests, and no benchmark' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l max-context -d 'Test prompts up to this many tokens, however long that takes. Default: as far as a minute or two allow' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l param -d 'A field for every request, such as voice=alloy or num_inference_steps=4' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l api-key-env -d 'The variable here that holds the server\'s key' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l gpus -d 'The host\'s cards that the server uses. Default: 0, or as many as the command asks for' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l save -d 'Also write the plan to this new file, to grow it' -r -F
complete -c valctl -n "__fish_valctl_using_subcommand check" -l issue -d 'Groups runs for `results` and `report`' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand check" -l cpu -d 'The server is meant to use no GPU'
complete -c valctl -n "__fish_valctl_using_subcommand check" -l detach -d 'Return once the run is on the host'
complete -c valctl -n "__fish_valctl_using_subcommand check" -l wait -d 'If the GPU is held, leave the run waiting for it instead of exiting with 3'
complete -c valctl -n "__fish_valctl_using_subcommand check" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand check" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand check" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "check" -d 'Show a host\'s GPUs and who holds them. Stops nothing'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "add" -d 'Add a host to config.toml, or change one'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "list" -d 'List the hosts of config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "remove" -d 'Take a host out of config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "hold" -d 'Ask once to stop the holders, and keep them stopped until `host restore`'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "restore" -d 'Start again what was stopped for valctl'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "clean" -d 'Delete from a host the runs that are wholly stored here, and valctl\'s checkouts and builds'
complete -c valctl -n "__fish_valctl_using_subcommand host; and not __fish_seen_subcommand_from check add list remove hold restore clean help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from check" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from check" -l all -d 'Every host in config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from check" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from check" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from check" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l watch -d 'A unit that is always shown, and blocks while active; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l protected -d 'A unit or container that is never offered for stopping; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l label -d 'For --host label:NAME; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l agent -d 'The agent to upload to this host' -r -F
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l transport -d 'What makes the connection' -r -f -a "russh\t'valctl\'s own client, which logs in with keys'
openssh\t'Your own `ssh`, for passwords, one-time codes, FIDO keys, Kerberos and ControlMaster'"
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l idle-vram -d 'Memory of a card that no process explains and that is no holder, as under WSL2; such as "3 GiB"' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l state-dir -d 'Where valctl\'s folder is made on the host, where the home folder is noexec, read-only or too small' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l scheduler -d 'The host is a login node, and runs are batch jobs' -r -f -a "slurm\t''"
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l partition -d 'Slurm\'s partition' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l account -d 'Slurm\'s account' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l time -d 'A job\'s time limit, such as 2h' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l sbatch-arg -d 'A further argument for sbatch; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l owner -d 'You may decide what is stopped there. Without it valctl only prints a request for the owner'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from add" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from list" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from list" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from list" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from list" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from remove" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from remove" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from remove" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from remove" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from hold" -l issue -d 'The work that they are stopped for' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from hold" -l gpu -d 'Only this GPU\'s holders; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from hold" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from hold" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from hold" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from hold" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from restore" -l only -d 'Only this unit, container or pid; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from restore" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from restore" -l dismiss -d 'Start nothing, and stop naming it'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from restore" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from restore" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from restore" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from clean" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from clean" -l keep-builds -d 'Leave the checkouts and builds'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from clean" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from clean" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from clean" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "check" -d 'Show a host\'s GPUs and who holds them. Stops nothing'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "add" -d 'Add a host to config.toml, or change one'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "list" -d 'List the hosts of config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "remove" -d 'Take a host out of config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "hold" -d 'Ask once to stop the holders, and keep them stopped until `host restore`'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "restore" -d 'Start again what was stopped for valctl'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "clean" -d 'Delete from a host the runs that are wholly stored here, and valctl\'s checkouts and builds'
complete -c valctl -n "__fish_valctl_using_subcommand host; and __fish_seen_subcommand_from help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand init" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand init" -l demo -d 'A plan that runs on this machine without a GPU'
complete -c valctl -n "__fish_valctl_using_subcommand init" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand init" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand init" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -f -a "check" -d 'Validate a plan and show its resolved commands'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -f -a "show" -d 'Print the plan that a run was launched with'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and not __fish_seen_subcommand_from check show help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -l var -d 'Set a var; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -l variant -d 'Only this variant; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -l case -d 'Only this case; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -l rounds -d 'Start every variant this many times, in alternating order' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from check" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from show" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from show" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from show" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from show" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from help" -f -a "check" -d 'Validate a plan and show its resolved commands'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from help" -f -a "show" -d 'Print the plan that a run was launched with'
complete -c valctl -n "__fish_valctl_using_subcommand plan; and __fish_seen_subcommand_from help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l var -d 'Set a var; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l variant -d 'Only this variant; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l case -d 'Only this case; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l rounds -d 'Start every variant this many times, in alternating order' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l host -d 'A host, or the first free one of A,B or label:NAME. Default: the plan\'s, else the default host, else the only one' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l against -d 'Send the cases to the server of this `valctl serve` run, and start none' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l issue -d 'Groups runs for `results` and `report`. Default: the plan\'s' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l each -d 'Run on every one of the hosts, at once'
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l detach -d 'Return once the run is on the host'
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l wait -d 'If the GPU is held, leave the run waiting for it instead of exiting with 3'
complete -c valctl -n "__fish_valctl_using_subcommand launch" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand launch" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand launch" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l variant -d 'Which variant, if the plan has several' -r
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l for -d 'How long the server stays once it is ready, up to 7 days' -r
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l var -d 'Set a var; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l host -d 'A host, or the first free one of A,B or label:NAME. Default: as for launch' -r
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l wait -d 'If the GPU is held, wait for it instead of exiting with 3'
complete -c valctl -n "__fish_valctl_using_subcommand serve" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand serve" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand serve" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l var -d 'Set a var; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l variant -d 'Only this variant; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l case -d 'Only this case; may be repeated' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l rounds -d 'Start every variant this many times, in alternating order' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l good -d 'A revision at which the plan passes' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l bad -d 'A later one at which it fails' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l host -d 'Default: the plan\'s, else the default host, else the only one' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l wait -d 'If the GPU is held, wait for it instead of exiting with 3'
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l fresh -d 'Run every commit anew, instead of going on from what the same command has run'
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand bisect" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand status" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand status" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand status" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand status" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand attach" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand attach" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand attach" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand attach" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand logs" -l variant -d 'Only this variant or step, or `build`' -r
complete -c valctl -n "__fish_valctl_using_subcommand logs" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand logs" -s f -l follow -d 'Go on until the run ends'
complete -c valctl -n "__fish_valctl_using_subcommand logs" -l raw -d 'The exact bytes, with colours and redrawn lines'
complete -c valctl -n "__fish_valctl_using_subcommand logs" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand logs" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand logs" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand show" -l variant -d 'Only this variant' -r
complete -c valctl -n "__fish_valctl_using_subcommand show" -l case -d 'Only this case' -r
complete -c valctl -n "__fish_valctl_using_subcommand show" -l sample -d 'Only the sample with this number' -r
complete -c valctl -n "__fish_valctl_using_subcommand show" -l limit -d 'How many samples to print' -r
complete -c valctl -n "__fish_valctl_using_subcommand show" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand show" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand show" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand show" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand cancel" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand cancel" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand cancel" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand cancel" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand resume" -l host -d 'Run it on this host instead, or on the first free one of several' -r
complete -c valctl -n "__fish_valctl_using_subcommand resume" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand resume" -l detach -d 'Return once the run is on the host'
complete -c valctl -n "__fish_valctl_using_subcommand resume" -l wait -d 'If the GPU is held, leave the run waiting for it instead of exiting with 3'
complete -c valctl -n "__fish_valctl_using_subcommand resume" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand resume" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand resume" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand approve" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand approve" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand approve" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand approve" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand results" -l issue -d 'Every run of this issue' -r
complete -c valctl -n "__fish_valctl_using_subcommand results" -l format -d 'How to print them' -r -f -a "table\t''
json\t''
csv\t''
junit\t''"
complete -c valctl -n "__fish_valctl_using_subcommand results" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand results" -l all -d 'Print every figure, test and line, and not only the main ones'
complete -c valctl -n "__fish_valctl_using_subcommand results" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand results" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand results" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand compare" -l channels -d 'Default: rgb, or rgba with --transparent' -r -f -a "rgb\t''
rgba\t''"
complete -c valctl -n "__fish_valctl_using_subcommand compare" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand compare" -l transparent -d 'The pictures are meant to be cut-outs'
complete -c valctl -n "__fish_valctl_using_subcommand compare" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand compare" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand compare" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -l says -d 'The sounds are meant to be speech of this text' -r
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -l speech -d 'The sounds are meant to be speech'
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -l transparent -d 'The pictures are meant to be cut-outs'
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand inspect" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand recheck" -l plan -d 'Take limits, comparisons, waivers and `extract` from this plan' -r -F
complete -c valctl -n "__fish_valctl_using_subcommand recheck" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand recheck" -l run-scorers -d 'Run that plan\'s scorers on an imported run, in place of its sender\'s figures'
complete -c valctl -n "__fish_valctl_using_subcommand recheck" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand recheck" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand recheck" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand note" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand note" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand note" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand note" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand baseline" -l margin -d 'How far beyond the measured figures' -r
complete -c valctl -n "__fish_valctl_using_subcommand baseline" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand baseline" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand baseline" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand baseline" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand report" -l issue -d 'Every run of this issue' -r
complete -c valctl -n "__fish_valctl_using_subcommand report" -l format -d 'Default: md, or html if the file\'s name ends so' -r -f -a "md\t''
html\t''"
complete -c valctl -n "__fish_valctl_using_subcommand report" -s o -l output -d 'Write it to this file, with the renders to attach beside it' -r -F
complete -c valctl -n "__fish_valctl_using_subcommand report" -l variant -d 'Only this variant' -r
complete -c valctl -n "__fish_valctl_using_subcommand report" -l case -d 'Only this case' -r
complete -c valctl -n "__fish_valctl_using_subcommand report" -l sample -d 'Only the sample with this number' -r
complete -c valctl -n "__fish_valctl_using_subcommand report" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand report" -l bug -d 'Write bug.md and repro.sh for the first failure, into the folder that -o names'
complete -c valctl -n "__fish_valctl_using_subcommand report" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand report" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand report" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand export" -l issue -d 'Every run of this issue' -r
complete -c valctl -n "__fish_valctl_using_subcommand export" -s o -l output -d 'The archive to write, such as evidence.tar.gz' -r -F
complete -c valctl -n "__fish_valctl_using_subcommand export" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand export" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand export" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand export" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand import" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand import" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand import" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand import" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand remove" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand remove" -l dry-run -d 'Say what would be deleted, and delete nothing'
complete -c valctl -n "__fish_valctl_using_subcommand remove" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand remove" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand remove" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand prune" -l older-than -d 'Such as 90d or 12h' -r
complete -c valctl -n "__fish_valctl_using_subcommand prune" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand prune" -l dry-run -d 'Say what would be deleted, and delete nothing'
complete -c valctl -n "__fish_valctl_using_subcommand prune" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand prune" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand prune" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand daemon" -l listen -d 'A loopback address. Default: 127.0.0.1:7847, or a free port if that is taken' -r
complete -c valctl -n "__fish_valctl_using_subcommand daemon" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand daemon" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand daemon" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand daemon" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -f -a "completions" -d 'Completions for a shell'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -f -a "man" -d 'The man page'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -f -a "schema" -d 'The JSON Schema of plans'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and not __fish_seen_subcommand_from completions man schema help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from completions" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from completions" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from completions" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from completions" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from man" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from man" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from man" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from man" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from schema" -l ssh-config -d 'Use this file instead of ~/.ssh/config' -r
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from schema" -l json -d 'Print JSON on standard output'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from schema" -s v -l verbose -d 'Trace connections on standard error'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from schema" -s h -l help -d 'Print help'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from help" -f -a "completions" -d 'Completions for a shell'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from help" -f -a "man" -d 'The man page'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from help" -f -a "schema" -d 'The JSON Schema of plans'
complete -c valctl -n "__fish_valctl_using_subcommand generate; and __fish_seen_subcommand_from help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "check" -d 'Find out whether a server works, with no plan'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "host" -d 'Check hosts, and keep the list of them'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "init" -d 'Write a starter plan'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "plan" -d 'Work with plans, without a host'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "launch" -d 'Run a plan, follow it and judge it. Ctrl-C detaches'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "serve" -d 'Start a plan\'s server, and keep it up for curl and for --against'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "bisect" -d 'Find the first commit of a plan\'s repository at which it fails'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "status" -d 'List open runs and the latest ended ones'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "attach" -d 'Follow a run to its end, and exit as launch would'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "logs" -d 'Print what a run\'s servers and commands printed'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "show" -d 'Print a run\'s prompts and replies, failures first'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "cancel" -d 'Stop a run, and put back what it stopped'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "resume" -d 'Start a new run of what an ended one did not finish'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "approve" -d 'At a terminal, answer a waiting run\'s request to stop a holder'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "results" -d 'Show verdicts and figures. Exits 0 whatever they are'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "compare" -d 'Score two pictures, videos, folders or runs (run:N) against each other'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "inspect" -d 'Look for blank, damaged or garbled pictures, videos, sounds and .txt files'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "recheck" -d 'Judge a run\'s stored evidence again, with no host'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "note" -d 'Add a caveat to a run, for its reports'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "baseline" -d 'Print limits derived from a run, to paste into its plan'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "report" -d 'Write the draft comment, or one self-contained page. valctl never posts it'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "export" -d 'Write runs to one masked archive, with their plans, evidence, outputs and baselines'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "import" -d 'Add the runs of an archive, and judge them here. Nothing that it names is run'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "remove" -d 'Delete ended runs, and the outputs that only they use'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "prune" -d 'Delete the ended runs that are older than an age, unless a newer one cites them'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "daemon" -d 'Follow every open run, judge each as it ends, notify, and serve the web page'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "generate" -d 'Print shell completions, the man page or the plan schema'
complete -c valctl -n "__fish_valctl_using_subcommand help; and not __fish_seen_subcommand_from check host init plan launch serve bisect status attach logs show cancel resume approve results compare inspect recheck note baseline report export import remove prune daemon generate help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "check" -d 'Show a host\'s GPUs and who holds them. Stops nothing'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "add" -d 'Add a host to config.toml, or change one'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "list" -d 'List the hosts of config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "remove" -d 'Take a host out of config.toml'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "hold" -d 'Ask once to stop the holders, and keep them stopped until `host restore`'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "restore" -d 'Start again what was stopped for valctl'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from host" -f -a "clean" -d 'Delete from a host the runs that are wholly stored here, and valctl\'s checkouts and builds'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from plan" -f -a "check" -d 'Validate a plan and show its resolved commands'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from plan" -f -a "show" -d 'Print the plan that a run was launched with'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from generate" -f -a "completions" -d 'Completions for a shell'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from generate" -f -a "man" -d 'The man page'
complete -c valctl -n "__fish_valctl_using_subcommand help; and __fish_seen_subcommand_from generate" -f -a "schema" -d 'The JSON Schema of plans'
