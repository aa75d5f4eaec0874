apiVersion: v2
name: token-gateway
description: An AI gateway that knows the exact tokens each engine will see
type: application
version: 0.1.0
appVersion: 0.1.0
