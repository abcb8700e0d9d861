# Every flow. To register them:  python deploy/register.py
# The CTSID_ variables come from k8s/base/flows.env. The flows are in the image, so nothing is pulled.
name: ctsid
pull: []

definitions:
  pool: &pool
    name: ctsid
    job_variables:
      image: "{{ $CTSID_IMAGE }}"
      namespace: "{{ $CTSID_NAMESPACE }}"
  on_dask: &on_dask
    scheduler: "{{ $CTSID_SCHEDULER }}"

deployments:
  - {name: identify, entrypoint: flows.identify.identify, work_pool: *pool, parameters: *on_dask}
  - {name: narmax, entrypoint: flows.narmax.narmax, work_pool: *pool, parameters: *on_dask}
  - {name: sweep, entrypoint: flows.sweep.sweep, work_pool: *pool, parameters: *on_dask}
  - {name: design, entrypoint: flows.design.design, work_pool: *pool, parameters: *on_dask}
  - {name: campaign, entrypoint: flows.campaign.campaign, work_pool: *pool, parameters: *on_dask}
  - {name: resume, entrypoint: flows.resume.resume, work_pool: *pool, parameters: *on_dask}
  - name: refit
    entrypoint: flows.refit.refit
    work_pool: *pool
    # A refit that outlasts the interval is left to finish. The next one sees whatever came meanwhile.
    # The limit needs leases that outlive the server, which k8s/base/server.env sets up.
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - {cron: "{{ $CTSID_REFIT_CRON }}", timezone: UTC}
    parameters:
      <<: *on_dask
      folder: "{{ $CTSID_REFIT_FOLDER }}"
      run: "{{ $CTSID_REFIT_RUN }}"
      # Your channels, and settings such as {order: 2}, go here.
      channels: {input: u, output: "y", time: t}
      settings: {}
