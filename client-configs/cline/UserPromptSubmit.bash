#!/bin/sh
# Written by `safepark install`.
exec safepark hook --client cline
