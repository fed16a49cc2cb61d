# A tag such as v0.1.0 publishes both images and the chart. It needs the repository variables
# REGISTRY_HOST, REGISTRY_PATH and REGISTRY_USER, and the secret REGISTRY_TOKEN.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  publish:
    runs-on: ubuntu-latest
    env:
      HOST: ${{ vars.REGISTRY_HOST }}
      REPOSITORY: ${{ vars.REGISTRY_HOST }}/${{ vars.REGISTRY_PATH }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag matches the package version
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
          grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - name: Free disk space for the CUDA image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Log in
        env:
          LOGIN: ${{ vars.REGISTRY_USER }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login "$HOST" --username "$LOGIN" --password-stdin <<< "$TOKEN"
          helm registry login "$HOST" --username "$LOGIN" --password-stdin <<< "$TOKEN"
      - name: Build, check and push the images
        run: |
          for target in operator jobs; do
            docker build --target "$target" --tag "$REPOSITORY/alround-$target:$VERSION" .
          done
          docker run --rm "$REPOSITORY/alround-operator:$VERSION" alround-operator --help
          docker run --rm "$REPOSITORY/alround-jobs:$VERSION" \
            python -c "import alround.job, alround.raster.datasets, alround.inference.proposer"
          for target in operator jobs; do
            docker push "$REPOSITORY/alround-$target:$VERSION"
          done
      - name: Push the chart, with references to those images
        run: |
          yq --inplace '.image = strenv(REPOSITORY) + "/alround-operator:" + strenv(VERSION)
            | .defaults.image = strenv(REPOSITORY) + "/alround-jobs:" + strenv(VERSION)' \
            charts/alround/values.yaml
          helm package charts/alround --version "$VERSION" --app-version "$VERSION"
          helm push "alround-$VERSION.tgz" "oci://$REPOSITORY/charts"
