#!/usr/bin/env bash
# Verifies the entries that a commit adds to or changes in submissions/, since it left the checked-out branch.
# Their bytes are copied out of git's store, so no other file, link or attribute of that commit has any effect.
set -euo pipefail
export LC_ALL=C
commit=$1
scratch=$(mktemp -d)

# What an entry says must not be taken for a command to the runner.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
echo "::stop-commands::$token"
trap 'echo "::$token::"; rm -rf "$scratch"' EXIT

git diff --raw -z --no-renames --no-abbrev "HEAD...$commit" -- submissions >"$scratch/changes"
mkdir "$scratch/submissions"
entries=()
while read -r -d '' _ mode _ blob change && IFS= read -r -d '' path; do
  [[ $change == A ]] || printf 'note: %q was there before, and is changed or removed\n' "$path"
  [[ $change != D && ($path != submissions/README.md || $mode != 100644) ]] || continue
  if [[ $mode != 100644 || ! $path =~ ^submissions/[A-Za-z0-9][A-Za-z0-9._-]*\.json\.gz$ ]]; then
    printf 'error: %q must be a plain file, named like submissions/my-entry.json.gz\n' "$path"
    exit 1
  fi
  git cat-file blob "$blob" >"$scratch/$path"
  entries+=("$path")
done <"$scratch/changes"

if ((${#entries[@]})); then
  cd "$scratch"
  agentbench verify "${entries[@]}" 2>&1
else
  echo "No entry is added or changed."
fi
