# For your own work pool: put its name below, run `prefect --no-prompt deploy --all`, and start its
# worker on a machine that has this folder and IndUDA. `induda serve` needs none of this.
name: induda

definitions:
  work_pool: &pool {name: induda}

deployments:
  - name: office-home
    entrypoint: induda.pipeline.flow.induda
    work_pool: *pool
    parameters: {deployment: office-home}
  - name: office-31
    entrypoint: induda.pipeline.flow.induda
    work_pool: *pool
    parameters: {deployment: office-31}
  - name: visda-2017
    entrypoint: induda.pipeline.flow.induda
    work_pool: *pool
    parameters: {deployment: visda-2017}
  - name: project
    entrypoint: induda.pipeline.flow.induda
    work_pool: *pool
    parameters: {deployment: project}
