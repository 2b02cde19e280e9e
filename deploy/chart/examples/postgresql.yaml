# Three servers on PostgreSQL, and two workers of an application's tasks.
image:
  repository: example.com/dueline
tls:
  secretName: dueline-tls
postgresql:
  secretName: dueline-database
server:
  replicas: 3
  args: [--retention=30d]
workers:
  shop:
    image: example.com/shop:1.4
    command: [python, -m, dueline, shop, --capacity=8]
    tokenSecretName: worker-token
    replicas: 2
