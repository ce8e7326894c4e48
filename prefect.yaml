# The deployments, which `induda serve` offers as they were shipped. For your own work pool: put its
# name below, run `prefect --no-prompt deploy --all`, and start its worker on a machine that has
# this folder and IndUDA.
name: induda

definitions:
  common: &common
    entrypoint: induda.pipeline.flow.induda
    work_pool: {name: induda}

deployments:
  - {name: office-home, parameters: {deployment: office-home}, <<: *common}
  - {name: office-31, parameters: {deployment: office-31}, <<: *common}
  - {name: visda-2017, parameters: {deployment: visda-2017}, <<: *common}
  - {name: domains, parameters: {deployment: domains, domains: domains}, <<: *common}
  - {name: project, parameters: {deployment: project}, <<: *common}
