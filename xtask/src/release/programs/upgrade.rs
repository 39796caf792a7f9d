//! The changelog's upgrade steps, as edits. They are the only way past a deliberate break, which proves that they work.

use super::shown::{blocks, side};

/// The program after each of the changelog's diffs whose old lines it has, at any indentation. `None` if it has none.
pub fn apply(changelog: &str, program: &str) -> Option<String> {
    let (mut lines, mut changed) = (Vec::from_iter(program.lines()), false);
    for diff in blocks(changelog).iter().filter(|block| block.language == "diff") {
        let (old, new, mut at) = (side(&diff.code, '+'), side(&diff.code, '-'), 0);
        while !old.is_empty() && at + old.len() <= lines.len() {
            if lines[at..].iter().zip(&old).all(|(line, old)| line.trim() == old.trim()) {
                lines.splice(at..at + old.len(), new.iter().copied());
                (at, changed) = (at + new.len(), true);
            } else {
                at += 1;
            }
        }
    }
    changed.then(|| lines.join("\n") + "\n")
}

#[cfg(test)]
mod tests {
    use super::apply;

    #[test]
    fn a_step_edits_each_place_that_has_all_its_old_lines() {
        let changelog = "- Rename it:\n\n  ```diff\n   open();\n  -old();\n  +new();\n  +old();\n  ```\n";
        let upgraded = apply(changelog, "    open();\n    old();\nold();\nopen();\nold();\n");
        assert_eq!(upgraded.unwrap(), "open();\nnew();\nold();\nold();\nopen();\nnew();\nold();\n");
        assert_eq!(apply(changelog, "old();\nopen();\n"), None);
    }
}
