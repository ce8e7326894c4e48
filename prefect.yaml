# For your own work pool: `prefect deploy --all --pool NAME`, then start its worker on a machine that
# has this folder and IndUDA installed. `induda serve` needs none of this.
name: induda

deployments:
  - name: office-home
    entrypoint: induda.pipeline.flow.induda
    parameters: {deployment: office-home}
  - name: office-31
    entrypoint: induda.pipeline.flow.induda
    parameters: {deployment: office-31}
  - name: visda-2017
    entrypoint: induda.pipeline.flow.induda
    parameters: {deployment: visda-2017}
  - name: project
    entrypoint: induda.pipeline.flow.induda
    parameters: {deployment: project}
