"""ConverseStream and InvokeModelWithResponseStream on Amazon Bedrock."""
