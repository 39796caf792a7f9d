name: ROOT
title: Kernels manual
version: ~
nav:
  - modules/ROOT/nav.adoc
