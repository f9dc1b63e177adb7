//! A stage whose parents run on another host.

use super::rig::{ALPHA, BETA, CLIENTS, Rig};
use crate::common::optimisations::xtb_output;

/// It writes a line, and the rest of an output of xtb once it is released.
const TYPE: &str = r#"[main]
SUFFIX=in
OUTPUT_SUFFIX=out
[RUN_CMD_TEMPLATE]
head -n 1 "$NOTES/output" >>"$ACTUAL_OUTPUT_FILE"
note_start
until [[ -e $NOTES/release ]]; do sleep 0.1; done
tail -n +2 "$NOTES/output" >>"$ACTUAL_OUTPUT_FILE"
"#;

#[test]
#[ignore = "boots virtual machines"]
fn a_stage_follows_a_parent_that_ends_on_another_host() {
    const TASK: &str = "btrun task -t stem --config-dir $NOTES -n 1";
    let rig = Rig::take();
    for site in rig.nfs_sites() {
        site.write_note("stem.conf", TYPE);
        site.write_note("output", &xtb_output(&[-1.0], 0.74));
        site.write_note("template", "{{charge}} {{unpaired}}\n{{geometry}}\n");
        site.sh(ALPHA, "mkdir first; touch first/a.in");
        site.sh(
            ALPHA,
            &format!("{TASK} first --hold; btrun-q release --all"),
        );
        site.sh(BETA, "start_worker 1");
        site.until("the parent runs", || site.starts().len() == 1);

        let second = format!("{TASK} --from first --template $NOTES/template second");
        site.sh(ALPHA, &format!("in_background second {second}"));
        site.until("the stage waits", || {
            site.note("second.log").contains("will follow")
        });
        site.release();
        site.until("it has ended", || !site.note("second.status").is_empty());
        assert_eq!(site.note("second.status"), "0\n");
        let input = site.sh(BETA, "cat second/a.in");
        assert!(input.contains("0.74"), "{input}");
        site.finish(&CLIENTS);
    }
}
