use crate::common::{Project, edl};

fn library(body: &str) -> String {
    format!("enclave {{ {body} }};")
}

fn ocall(name: &str) -> String {
    format!("untrusted {{ void {name}(void); }};")
}

/// The OCALLs of `e.edl`, in the order of their numbers.
fn ocalls(project: &Project, options: &[&str]) -> Vec<String> {
    project.generate(&[options, &["e.edl"]].concat());
    let source = project.read("e_u.c");
    let name = |line: &str| Some(line.strip_prefix("    motte_bridge_")?.replace(',', ""));
    source.lines().filter_map(name).collect()
}

#[test]
fn a_file_imported_by_two_routes_counts_once() {
    let shared = format!("enum e {{ A }}; struct s {{ int x; }}; {}", ocall("shared"));
    let project = Project::new(&[
        (
            "e.edl",
            edl(r#"from "a.edl" import *; from "lib/b.edl" import *;"#),
        ),
        ("a.edl", library(r#"from "lib/shared.edl" import *;"#)),
        (
            "lib/b.edl",
            library(r#"from "..\lib\shared.edl" import shared;"#),
        ),
        ("lib/shared.edl", library(&shared)),
    ]);
    assert_eq!(ocalls(&project, &[]), ["shared"]);
    project.compile(&["e_t.c", "e_u.c"]);
}

#[test]
fn two_files_of_one_name_stay_apart() {
    let importer = library(r#"from "util.edl" import *;"#);
    let project = Project::new(&[
        (
            "e.edl",
            edl(r#"from "a/e.edl" import *; from "b/e.edl" import *;"#),
        ),
        ("a/e.edl", importer.clone()),
        ("b/e.edl", importer),
        (
            "a/util.edl",
            library(&format!("struct a {{ int x; }}; {}", ocall("of_a"))),
        ),
        (
            "b/util.edl",
            library("struct b { int x; }; untrusted { void of_b(struct b x); };"),
        ),
    ]);
    assert_eq!(
        ocalls(&project, &["--search-path", "a:b"]),
        ["of_a", "of_b"]
    );
    project.compile(&["e_t.c", "e_u.c"]);
    let message = project.refuse(&["--header-only", "a/e.edl", "b/e.edl"]);
    assert!(message.contains("another input also generates"));
}

#[test]
fn copies_merge_but_conflicts_do_not() {
    let project = Project::new(&[
        (
            "e.edl",
            edl(&format!(r#"from "a.edl" import *; {}"#, ocall("f"))),
        ),
        (
            "g.edl",
            edl(r#"from "a.edl" import *; untrusted { int f(void); };"#),
        ),
        ("a.edl", library(&ocall("f"))),
    ]);
    assert_eq!(ocalls(&project, &[]), ["f"]);
    assert!(
        project
            .refuse(&["g.edl"])
            .contains("a.edl:1: error: `f` is already declared at g.edl:2")
    );
}

#[test]
fn names_select_functions_at_any_depth() {
    let project = Project::new(&[
        (
            "e.edl",
            edl(&format!(
                r#"from "a.edl" import far, near; {}"#,
                ocall("own")
            )),
        ),
        ("g.edl", edl(r#"from "a.edl" import absent;"#)),
        (
            "a.edl",
            library(&format!(
                r#"from "b.edl" import *; {} {}"#,
                ocall("near"),
                ocall("x")
            )),
        ),
        ("b.edl", library(&(ocall("y") + &ocall("far")))),
    ]);
    assert_eq!(ocalls(&project, &[]), ["own", "near", "far"]);
    assert!(
        project
            .refuse(&["g.edl"])
            .contains("g.edl:2: error: \"a.edl\" has no function `absent`")
    );
}

#[test]
fn search_order() {
    let project = Project::new(&[
        ("e.edl", edl(r#"from "lib.edl" import *;"#)),
        ("a/lib.edl", library(&ocall("of_a"))),
        ("b/lib.edl", library(&ocall("of_b"))),
    ]);
    assert_eq!(ocalls(&project, &["--search-path", "absent:a:b"]), ["of_a"]);
    assert_eq!(
        ocalls(&project, &["--search-path", "a", "--search-path", "b"]),
        ["of_b"]
    );
}

#[test]
fn circles_and_long_chains_are_refused() {
    let import = |number| library(&format!("from \"{number}.edl\" import *;"));
    let circle = Project::new(&[("0.edl", import(1)), ("1.edl", import(0))]);
    assert!(
        circle
            .refuse(&["0.edl"])
            .contains("1.edl:1: error: importing \"0.edl\" makes a circle")
    );

    let names: Vec<String> = (0..100).map(|number| format!("{number}.edl")).collect();
    let chain: Vec<_> = names
        .iter()
        .map(String::as_str)
        .zip((1..).map(import))
        .collect();
    assert!(Project::new(&chain).refuse(&["0.edl"]).contains("64 deep"));
}
