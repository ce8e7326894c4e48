# `plan` always runs. It lists the images by content and hashes each stage's code, so the stages
# after it notice an edit to either. docs/artifacts.md describes every file below.
# `-P` keeps this folder off the import path.
stages:
  download:
    cmd: python3 -P -m induda.stages.download
    params: [source, target, backbone, weights, model.second_backbone]
    outs: [out/downloaded]

  plan:
    cmd: python3 -P -m induda.stages.plan
    always_changed: true
    deps: [out/downloaded]
    params: [rounds]
    outs: [out/plan]

  split:
    foreach: [source, target]
    do:
      cmd: python3 -P -m induda.stages.split ${item}
      deps: [out/plan/code/split, out/plan/size.json, 'out/plan/${item}.parquet']
      outs:
        - out/${item}/images.safetensors
        - out/${item}/second.safetensors
        - out/${item}/hashes.json
        - out/${item}/index.parquet

  pretrain:
    cmd: python3 -P -m induda.stages.pretrain
    deps:
      - out/plan/code/pretrain
      - out/plan/weights.json
      - out/source/images.safetensors
      - out/source/second.safetensors
      - out/source/index.parquet
    params: [backbone, image_size, seed, model, pretrain]
    outs: [out/pretrain]

  masks:
    cmd: python3 -P -m induda.stages.masks
    deps: [out/plan/code/masks, out/pretrain]
    params: [tau_frac]
    outs: [out/masks.safetensors]

  # From here up to `evaluate` nothing depends on the target's paths and labels, which are in
  # out/plan/{target,labels}.parquet and out/target/index.parquet. Taught labels come by content hash.
  embed:
    cmd: python3 -P -m induda.stages.embed
    deps:
      - out/plan/code/embed
      - out/pretrain
      - out/target/images.safetensors
      - out/target/second.safetensors
    params: [seed]
    outs: [out/embed, out/round-0/labels, out/round-0/flow, out/round-0/align]

  pseudo-label:
    foreach: ${previous}
    do:
      cmd: python3 -P -m induda.stages.pseudo_label ${key}
      deps:
        - out/plan/code/pseudo_label
        - out/plan/rounds/${key}
        - out/plan/taught.json
        - out/target/hashes.json
        - out/pretrain
        - out/embed
        - out/round-${item}/labels
        - out/round-${item}/align
      params: [seed, label]
      outs: ['out/round-${key}/labels']

  flow:
    foreach: ${previous}
    do:
      cmd: python3 -P -m induda.stages.flow ${key}
      deps:
        - out/plan/code/flow
        - out/masks.safetensors
        - out/round-${item}/flow
        - out/round-${item}/align
        - out/round-${key}/labels
      params: [seed, batch, flow, schedule]
      outs: ['out/round-${key}/flow']

  align:
    foreach: ${previous}
    do:
      cmd: python3 -P -m induda.stages.align ${key}
      deps:
        - out/plan/code/align
        - out/source/images.safetensors
        - out/target/images.safetensors
        - out/pretrain
        - out/embed
        - out/masks.safetensors
        - out/round-${item}/align
        - out/round-${key}/labels
        - out/round-${key}/flow
      params: [seed, batch, align, schedule]
      outs: ['out/round-${key}/align']

  finish:
    cmd: python3 -P -m induda.stages.finish
    deps:
      - out/plan/code/finish
      - out/plan/taught.json
      - out/target/hashes.json
      - out/target/images.safetensors
      - out/pretrain
      - out/embed
      - out/masks.safetensors
      - out/round-${rounds}/labels
      - out/round-${rounds}/flow
      - out/round-${rounds}/align
    params: [seed, rounds, label, evaluate]
    outs: [out/model, out/findings.parquet]

  evaluate:
    cmd: python3 -P -m induda.stages.evaluate
    deps:
      - out/plan/code/evaluate
      - out/plan/labels.parquet
      - out/source/index.parquet
      - out/target/index.parquet
      - out/model
      - out/findings.parquet
    params: [seed]
    outs: [out/predictions.parquet, out/plots]
    metrics: [out/metrics.json]

  report:
    cmd: python3 -P -m induda.stages.report
    deps:
      - out/plan/code/report
      - out/source/index.parquet
      - out/target/images.safetensors
      - out/target/index.parquet
      - out/pretrain
      - out/masks.safetensors
      - out/round-0/align
      - out/round-${rounds}/align
      - out/model
      - out/predictions.parquet
      - out/metrics.json
      - out/plots
    params: [source, target, rounds]
    outs: [out/report.html]

  review:
    cmd: python3 -P -m induda.stages.review
    deps:
      - out/plan/code/review
      - out/plan/labels.parquet
      - out/source/images.safetensors
      - out/source/index.parquet
      - out/target/images.safetensors
      - out/target/index.parquet
      - out/predictions.parquet
      - out/report.html  # only so that this stage comes last
    params: [seed, labels]
    outs:
      - out/review.html
      # People fill it in where it lies, so DVC must neither remove it nor link it to the cache
      - out/review.csv: {cache: false, persist: true}

plots:
  - Label-free scores by round:
      x: round
      y: {out/plots/rounds.json: [agreement, churn, confidence, source_accuracy]}
      y_label: share
  - Losses by step:
      x: step
      y: {out/plots/losses.json: [source, target, align]}
      y_label: loss
  - Share of each class:
      template: bar_horizontal
      x: target_share
      y: {out/plots/classes.json: class}
