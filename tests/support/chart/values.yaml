image: null   # with one, it has Pods
hookImage: null   # with one, its hooks are Jobs
password: null
claim: false
