# power-on gives each registry its address and folder.
version: 0.1
log:
  level: warn
  accesslog:
    disabled: true
storage:
  delete:
    enabled: true
  maintenance:
    uploadpurging:
      enabled: false
http:
  secret: lab
  relativeurls: true
