#!/bin/sh
# Makes a checkout that stands by itself. $0 is valctl's copy of the repository, $1 the folder to make, and $2 the commit.
set -e
# shellcheck disable=SC2046
unset $(git rev-parse --local-env-vars)
export GIT_TERMINAL_PROMPT=0
setting() { git -C "$0" config "$1" || true; }
origin=$(setting remote.origin.url)
is_partial=$(setting valctl.partial)
objects=$(setting valctl.objects)

# The objects are copied, as a container sees nothing outside the checkout and must not change the copy's files.
if [ "$is_partial" ]; then
  # `git clone` would ask the copy for what it lacks, and can go on asking without end.
  git init --quiet "$1"
  tags=$(git -C "$0" for-each-ref --format='create %(refname) %(objectname)' refs/tags)
  (cd "$0" && find . \( -path './objects/pack/pack-*' -o -path './objects/??' -o -path ./shallow \) \
    -exec cp -R --parents --target-directory="$1/.git" {} +)
  [ -z "$tags" ] || echo "$tags" | git -C "$1" update-ref --stdin
  git -C "$1" config remote.origin.promisor true
  git -C "$1" config remote.origin.partialclonefilter blob:none
else
  git clone --quiet --no-checkout --origin origin --no-hardlinks "$0" "$1"
fi
cd "$1"
# LFS files, submodules with relative URLs, and what a partial clone lacks all come from there.
[ -z "$origin" ] || git config remote.origin.url "$origin"
# What the user's clone has needs no download. LFS looks there too.
[ ! -d "$objects" ] || export GIT_ALTERNATE_OBJECT_DIRECTORIES="$objects"
git checkout --quiet --detach "$2"
if [ "$is_partial" ]; then
  git rev-list --objects --no-walk HEAD | git pack-objects --quiet .git/objects/pack/pack >/dev/null
fi
