//! The files that a member's components run with.

use std::collections::{BTreeMap, BTreeSet};

use super::sections::Sections;

#[derive(Clone, Default)]
pub struct InForce {
    /// The digest of each file that the components were last started with, unless it has changed.
    pub files: BTreeMap<String, String>,
}

impl InForce {
    pub(super) fn parse(sections: &Sections) -> Self {
        let now: BTreeSet<&str> = sections.lines("sealed-now").collect();
        let unchanged = sections.lines("sealed").filter(|line| now.contains(line));
        Self {
            files: unchanged
                .filter_map(|line| line.split_once("  "))
                .map(|(digest, path)| (path.to_owned(), digest.to_owned()))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_or_missing_file_is_not_in_force() {
        let output = "\n== sealed\n1  /same  name\n2  /edited\n3  /gone\n\
                      \n== sealed-now\n1  /same  name\n9  /edited\n";
        let files = InForce::parse(&Sections::parse(output)).files;
        assert_eq!(files, [("/same  name".to_owned(), "1".to_owned())].into());
    }
}
