# Copy this to .github/workflows/ and set two repository variables:
#   TRTBENCH_GIT  the git URL to install trtbench from
#   GPU_RUNNER    the label of a Linux runner with an NVIDIA driver and pip; it needs no Rust
name: Model performance

on: pull_request

permissions:
  contents: read

concurrency:
  group: trtbench-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compile:
    # The GPU runner runs this code, so forks stay out.
    if: github.event.pull_request.head.repo.full_name == github.repository
    # The GPU runner's glibc must be at least as new as this one's, 2.39. For an older one, add a
    # `container` of its system to this job.
    runs-on: ubuntu-24.04
    env:
      TRTBENCH_GIT: ${{ vars.TRTBENCH_GIT }}
    steps:
      - uses: actions/checkout@v4
        with:
          # The pull request merged into its base, and that base as the first parent.
          fetch-depth: 2
          lfs: true
      - run: sudo apt-get update && sudo apt-get install -y libclang-dev
      - run: cargo install --locked --git "$TRTBENCH_GIT" --features tensorrt-rtx cargo-trtbench
      # Add `--include PATH` to both commands for what your own code opens, such as its models.
      - name: Pack both sides
        run: |
          mkdir "$RUNNER_TEMP/kit"
          cp "$(command -v cargo-trtbench)" "$RUNNER_TEMP/kit"
          cargo trtbench archive "$RUNNER_TEMP/kit/head.zip" --workspace
          git checkout --force HEAD^1
          cargo trtbench archive "$RUNNER_TEMP/kit/base.zip" --workspace
      - uses: actions/upload-artifact@v4
        with:
          name: trtbench-kit
          path: ${{ runner.temp }}/kit
          retention-days: 1

  measure:
    needs: compile
    runs-on: ${{ vars.GPU_RUNNER }}
    steps:
      # A runner of your own keeps the report of its last job.
      - run: rm -rf trtbench-out
      - uses: actions/download-artifact@v4
        with:
          name: trtbench-kit
      - run: chmod +x cargo-trtbench && ./cargo-trtbench setup
      # The verdicts also go to the job's summary and to annotations.
      - run: ./cargo-trtbench compare base.zip head.zip --markdown trtbench-out/comment.md
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: trtbench-report
          path: trtbench-out

  comment:
    needs: [compile, measure]
    # It also runs after a failure, so that the verdicts on an earlier commit do not stand.
    if: ${{ !cancelled() && needs.compile.result != 'skipped' }}
    runs-on: ubuntu-24.04
    # Only this job may write, and it runs none of the pull request's code.
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v4
        continue-on-error: true
        with:
          name: trtbench-report
      - name: Post the verdicts, in place of the earlier ones
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          [ -f comment.md ] || echo "### trtbench: the comparison did not run" > comment.md
          earlier=$(gh api --paginate "repos/$GH_REPO/issues/$NUMBER/comments" --jq \
            '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith("### trtbench"))) | .id' | tail -1)
          if [ -n "$earlier" ]; then
            gh api --silent -X PATCH "repos/$GH_REPO/issues/comments/$earlier" -F body=@comment.md
          else
            gh pr comment "$NUMBER" --body-file comment.md
          fi
