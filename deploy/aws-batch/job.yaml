# A comparison as an AWS Batch job on one EC2 instance, which may be a Spot instance:
#
#   aws cloudformation deploy --template-file job.yaml --stack-name bigsubspace \
#     --capabilities CAPABILITY_IAM --parameter-overrides Image=IMAGE Bucket=BUCKET
#   aws batch submit-job --job-name compare --job-queue QUEUE --job-definition bigsubspace
#
# The queue and its compute environment are yours. The job opens no port beyond loopback.
AWSTemplateFormatVersion: "2010-09-09"
Description: A bigsubspace job that resumes from its checkpoint when its instance is lost.

Parameters:
  Image:
    Type: String
    Description: The image built from deploy/docker/Dockerfile.
  Bucket:
    Type: String
    AllowedPattern: "[a-z0-9.-]+"
  Store:
    Type: String
    Default: images.zarr
    AllowedPattern: "[\\w.-]+(/[\\w.-]+)*"
    Description: The dataset in the bucket. The job can read it, and cannot change it.
  Results:
    Type: String
    Default: results
    AllowedPattern: "[\\w.-]+(/[\\w.-]+)*"
    Description: The only folder in the bucket that the job can write to.
  Workers:
    Type: Number
    Default: 4
    MinValue: 1
    Description: One vCPU each.
  Memory:
    Type: Number
    Default: 15000
    Description: MiB for the whole job. Leave room beyond Workers times WorkerMemory.
  WorkerMemory:
    Type: String
    Default: 2.5GB

Resources:
  JobRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: ecs-tasks.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals:
                aws:SourceAccount: !Ref AWS::AccountId
      Policies:
        - PolicyName: store-and-results
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Without this, S3 answers "forbidden" for an object that is merely absent.
              - Effect: Allow
                Action: [s3:ListBucket]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}
              - Effect: Allow
                Action: [s3:GetObject]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Store}
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Store}/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Results}/*

  Job:
    Type: AWS::Batch::JobDefinition
    Properties:
      JobDefinitionName: !Ref AWS::StackName
      Type: container
      PlatformCapabilities: [EC2]
      # For another run: submit-job --parameters out=s3://BUCKET/results/second
      Parameters:
        out: !Sub s3://${Bucket}/${Results}/comparison
      RetryStrategy:
        Attempts: 10
        EvaluateOnExit:
          - {OnStatusReason: Host EC2*, Action: RETRY} # The instance was reclaimed.
          - {OnExitCode: "143", Action: RETRY} # SIGTERM came first.
          - {OnReason: "*", Action: EXIT} # Batch retries whatever no rule matches.
      ContainerProperties:
        Image: !Ref Image
        JobRoleArn: !GetAtt JobRole.Arn
        User: "1000"
        LinuxParameters: {InitProcessEnabled: true}
        ResourceRequirements:
          - {Type: VCPU, Value: !Ref Workers}
          - {Type: MEMORY, Value: !Ref Memory}
        Command:
          - bigsubspace
          - compare
          - !Sub s3://${Bucket}/${Store}
          - Ref::out
          - !Sub --checkpoint=s3://${Bucket}/${Results}/checkpoint
          - !Sub --workers=${Workers}
          - !Sub --memory-limit=${WorkerMemory}
          - --json
