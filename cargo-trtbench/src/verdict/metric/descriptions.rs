//! The numbers in the results that are no metrics, each with the reason why no limit is on it.
//!
//! A test fails for any number that is neither listed here nor among a metric's `fields`. So whoever
//! adds a measurement must decide whether the check covers it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::definition::DefaultLimit;
use super::table::ALL;
use crate::store::schema;

/// Each reason, with the places in a row that it is for. Places are separated by spaces. `[]` stands
/// for any entry of a list, `*` for any key of a map, and `{a,b}` for each of these names.
const DESCRIPTIONS: &[(&str, &str)] = &[
    (
        "They say what was measured and how.",
        "batch input_sets items processes[].items_per_call app_results.replayed_calls
        timed_sets inputs[].shape[] conditions.idle_gap_ns samples warmup_runs
        processes[].wave providers.* composition.{nodes,weights}.* generation.{prompt,cache_size}
        capacity.{bound.latency_ns,bound.percentile,streams,max_batch}
        capacity.tried[].{streams,max_batch} saturated[].streams
        loads[].{rate,clients,streams,max_batch,processes[].wave}
        served[].{rate,clients,streams,max_batch,requests} accuracy.outputs[].tolerance",
    ),
    (
        "They describe the machine and its clock, and not the benchmark.",
        "environment.gpu.{compute_capability[],cuda[],memory_bytes} clock_floor_ns clock_step_ns
        work.peaks.{flops_per_second,bytes_per_second,launch_ns}
        processes[].{host_probe_ns,cpu_wait_ns}
        {,saturated[].}gpu_state.{sm_clock_mhz,memory_clock_mhz,temperature_c}
        disturbance.{rounds,repeated,kept} served[].{started_late,start_delay_ns}",
    ),
    (
        "They are samples or further statistics of a time whose median is a metric.",
        "times_ns[] spread history[].p50_ns {,processes[].}{latency_ns,end_to_end_ns}.{max,stddev}
        {,processes[].}gpu_work.busy_ns.{min,mean,p80,p90,p95,p99,p99_9,max,stddev}
        {served[],loads[].processes[]}.latency_ns.max generation.{token_ns[],total_ns}",
    ),
    (
        "They are parts of a metric, and explain a change in it.",
        "{enqueue_ns,host_to_device_ns,device_to_host_ns}.{min,mean,p50,p80,p90,p95,p99,p99_9,max,stddev}
        {,processes[].}gpu_work.{copies_ns,pageable_bytes} memory.loaded_bytes
        {layers,comparison.old_layers}[].{time_ns,share,count,flops,bytes} work.flops
        timeline.{length_ns,left_out}
        set_times.{typical_ns[],fastest_ns[],delayed} generation.prompts[].{first_token_ns,later_tokens_ns}
        {,processes[].}whole_run.{launches,calls} {stages,ranges}[].time_ns
        call_sites[].{line,count,bytes,gpu_ns,host_ns,idle_ns}
        timeline.events[].{layer,stream,start_ns,end_ns} capacity.tried[].{rate,lower,upper}
        served[].{achieved,mean_batch,queue_ns,copies_ns,compute_ns,over_bound}",
    ),
    (
        "The accuracy check and the limit on `outputs` judge the outputs that these describe.",
        "accuracy.outputs[].{error,noise,max_abs,mean_abs,rmse,rel_l2,cosine,worst_item,mismatch}
        accuracy.outputs[].{non_finite,reference_non_finite,run_to_run}
        outputs.outputs[].{run_to_run,deviations.count,deviations.size,deviations.sums[]}
        outputs.outputs[].{shape[],count,items,non_finite}
        outputs.outputs[].parts[].{count,size,sums[]}
        app_results.inputs[].{fresh,after_timing,after_replay,under_load}.outputs[].{shape[],count,items,non_finite,run_to_run}
        app_results.inputs[].{fresh,after_timing,after_replay,under_load}.outputs[].{deviations,parts[]}.{count,size,sums[]}",
    ),
    (
        "They are conclusions that were drawn from metrics.",
        "comparison.checks[].{baseline,current,change,interval[]}
        comparison.slowed_sets.count comparison.slowed_sets.worst[].{set,baseline_ns,current_ns}
        comparison.moved_inputs.inputs[]
        comparison.call_sites[].{site,before}.{line,count,bytes,gpu_ns,host_ns,idle_ns}
        comparison.{layers,stages}[].{baseline_ns,current_ns} diagnosis.{error,nodes,shown[][]}
        diagnosis.causes[].{error,measured_among,position} diagnosis.mended.{drift,sets}
        tuning.{speed_up,share,original_p50_ns} tuning.held_out.{drift,sets}
        tuning.steps[].{p50_ns,speed_up,drift,share}",
    ),
    (
        "They are taken once, so a change in them has no interval. docs/metrics.md says that no limit covers them.",
        "engine.{build_ms,load_ms} tuning.context_session.{times,original}.{call_ns,first_result_ns}
        saturated[].{items_per_second,joules_per_inference,utilization}",
    ),
    (
        "They say how exact the growth is, and its check takes them into account.",
        "growth.{host,gpu}.{least,most,resolution}",
    ),
    (
        "A near tie can change every later token, so the check judges the logits of each step.",
        "generation.{tokens[],same_tokens}",
    ),
];

/// Every place below `schema` that holds a number.
fn numbers(root: &Value, schema: &Value, place: &str, found: &mut BTreeSet<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        numbers(root, root.pointer(&reference[1..]).unwrap(), place, found);
    }
    let kinds =
        schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    if kinds.iter().any(|kind| kind == "number" || kind == "integer") {
        found.insert(place.trim_start_matches('.').to_owned());
    }
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    for choice in list("anyOf").chain(list("oneOf")).chain(list("allOf")) {
        numbers(root, choice, place, found);
    }
    for entry in list("prefixItems").chain(schema.get("items")) {
        numbers(root, entry, &format!("{place}[]"), found);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        numbers(root, field, &format!("{place}.{name}"), found);
    }
    if let Some(any_key) = schema.get("additionalProperties") {
        numbers(root, any_key, &format!("{place}.*"), found);
    }
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (names, after) = rest.split_once('}').unwrap();
    names.split(',').flat_map(|name| expand(&format!("{before}{name}{after}"))).collect()
}

#[test]
fn every_number_in_the_results_is_a_metric_or_a_declared_description() {
    let schema = schema();
    let mut in_results = BTreeSet::new();
    numbers(&schema, &schema["$defs"]["Row"], "", &mut in_results);
    let of_metrics = ALL.iter().flat_map(|metric| metric.fields).map(|&field| field.to_owned());
    let mut declared: BTreeSet<String> = of_metrics.collect();
    for (_, places) in DESCRIPTIONS {
        for place in places.split_whitespace().flat_map(expand) {
            assert!(declared.insert(place.clone()), "`{place}` is declared twice");
        }
    }
    let undeclared = Vec::from_iter(in_results.difference(&declared));
    assert!(undeclared.is_empty(), "declare each as a metric or a description: {undeclared:?}");
    let unknown = Vec::from_iter(declared.difference(&in_results));
    assert!(unknown.is_empty(), "the results have no such numbers: {unknown:?}");
}

#[test]
fn the_manual_lists_every_metric_with_its_default_limit_or_the_reason_for_none() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/metrics.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    for metric in ALL {
        let start =
            |line: &&str| line.split(" | ").next().unwrap().contains(&format!("`{}`", metric.name));
        let mut lines = manual.lines().filter(|line| line.starts_with("| "));
        let line =
            lines.find(start).unwrap_or_else(|| panic!("docs/metrics.md lacks `{}`", metric.name));
        match metric.default_limit {
            DefaultLimit::None(reason) => {
                assert!(line.contains(&format!("none: {reason}")), "{line}")
            }
            DefaultLimit::Change(_) => assert!(!line.contains("none:"), "{line}"),
        }
    }
}
