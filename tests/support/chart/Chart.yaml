apiVersion: v2
name: web
version: VERSION
