# One server on SQLite, and a worker that posts each run to a URL.
image:
  repository: example.com/dueline
tls:
  secretName: dueline-tls
workers:
  hooks:
    command: [dueline, work, --type=hook, "--post=http://shop/hooks"]
    tokenSecretName: worker-token
